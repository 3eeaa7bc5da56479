"""Feed a Paddle model from an mpdata dataset, with workers on.

`paddle.to_tensor` in `__getitem__` makes a GPU tensor in a worker, which fails with
"Cuda error(3), initialization error". Return host arrays, and let Paddle's loader move them.

Needs `pip install paddlepaddle`.
"""

import tempfile
from pathlib import Path

import numpy as np
import paddle

import mpdata


def main():
    with tempfile.TemporaryDirectory() as folder:
        x = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
        np.savez(Path(folder) / "rows.npz", x=x, y=x.sum(axis=1, keepdims=True))

        with mpdata.ArrayDataset(folder, output="numpy") as dataset:
            loader = paddle.io.DataLoader(dataset, batch_size=16, shuffle=True, num_workers=2)
            model = paddle.nn.Linear(4, 1)
            optimizer = paddle.optimizer.SGD(0.05, parameters=model.parameters())
            for epoch in range(3):
                for batch in loader:
                    loss = paddle.nn.functional.mse_loss(model(batch["x"]), batch["y"])
                    loss.backward()
                    optimizer.step()
                    optimizer.clear_grad()
                print(mpdata.to_plain({"epoch": epoch, "loss": loss}))


if __name__ == "__main__":
    main()
