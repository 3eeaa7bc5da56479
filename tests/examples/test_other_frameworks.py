"""Paddle runs in interpreters of its own: importing it installs signal handlers."""

import ast
import importlib.util
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.helpers import ROOT, python, script

needs_paddle = pytest.mark.skipif(
    sys.platform != "linux" or not importlib.util.find_spec("paddle"),
    reason="Paddle is not installed, or has no workers on this platform",
)


@needs_paddle
def test_numpy_datasets_give_their_items_in_paddles_workers(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(4):
        soundfile.write(tmp_path / f"{i}.wav", rng.uniform(-1, 1, 90_000), 8000)
        Image.fromarray(rng.integers(0, 255, (300, 200, 3), "u1")).save(tmp_path / f"{i}.jpg")
    source = """
        import numpy as np, paddle, torch, mpdata

        def passes(dataset, key, **options):
            options = options or dict(batch_size=2)
            loader = paddle.io.DataLoader(dataset, num_workers=2, timeout=60, **options)
            return np.concatenate([batch[key].numpy() for batch in loader])

        torch.ones(2000, 2000).exp()  # torch's threads now run, and a fork does not copy them
        rows = [(f"{i}.jpg", i, 0) for i in range(4)]
        for dataset, key in [
            (mpdata.AudioChunkDataset(".", 100, seed=0, output="numpy"), "audio"),
            (mpdata.ImageListDataset(rows, size=(512, 256), mean=0, std=1, output="numpy"), "img"),
        ]:
            expected = [item[key] for item in dataset]
            print(np.array_equal(passes(dataset, key), expected))

        unseeded = mpdata.AudioChunkDataset(["0.wav"] * 4, 100, output="numpy")
        np.random.seed(0)
        print(len({*passes(unseeded, "start"), *passes(unseeded, "start")}))
        print(mpdata.to_plain([paddle.to_tensor(62), paddle.to_tensor([1.5]).astype("bfloat16")]))
    """
    assert script(tmp_path, source).stdout.splitlines() == ["True", "True", "8", "[62, [1.5]]"]


@needs_paddle
def test_the_paddle_example_trains():
    lines = python(ROOT / "examples" / "paddle_loader.py").stdout.splitlines()
    first, _, last = (ast.literal_eval(line)["loss"] for line in lines)
    assert last < first / 10


def test_the_metrics_example_fails_and_then_works():
    failed, worked = python(ROOT / "examples" / "plain_metrics.py").stdout.splitlines()
    assert "not JSON serializable" in failed
    assert worked.endswith('{"step": 1, "labelled": 3, "loss": {"class": 0.25}}')
