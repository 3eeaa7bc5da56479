"""With a GPU in use in the training process."""

import numpy as np
import pytest
import torch

import mpdata
from tests.examples.running import losses
from tests.helpers import PICKLING, QUICK, ROOT, python, script
from tests.ranks import needs_torchrun, torchrun

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="this needs a CUDA device")


@pytest.mark.parametrize("pin_memory", [False, True])
@pytest.mark.spawn
def test_a_copy_that_waits_for_a_busy_gpu_gets_its_own_batch(pin_memory, start_method, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(120, dtype="f4")[:, None].repeat(100_000, 1))
    options = {"num_workers": 2, "multiprocessing_context": start_method, "pin_memory": pin_memory}
    loader = mpdata.DataLoader(
        mpdata.ArrayDataset(tmp_path / "x.npy", "x"), 2, persistent_workers=True, **options
    )
    work = torch.ones(4096, 4096, device="cuda")
    for _ in range(2):
        copies = []
        for batch in loader:
            assert batch["x"].is_pinned() is pin_memory
            for _ in range(5):
                work @ work
            copies.append(batch["x"].to("cuda", non_blocking=True))
        assert (torch.cat(copies).cpu() == torch.arange(120)[:, None]).all()


def test_gpu_tensors_go_to_and_from_a_worker_that_is_not_forked(tmp_path):
    source = """
        import sys, torch, mpdata

        class Rows(mpdata.LazyFileDataset):
            def __init__(self):
                self.rows = torch.arange(4.0, device="cuda")[:, None].repeat(1, 9000)

            def __len__(self):
                return 4

            def __getitem__(self, i):
                return {"gpu": self.rows[i], "cpu": self.rows[i].cpu()}

        if __name__ == "__main__":
            for cls in (torch.utils.data.DataLoader, mpdata.DataLoader):
                for batch in cls(Rows(), 4, num_workers=1, multiprocessing_context=sys.argv[1]):
                    print(*((value.device.type, value[:, -1].tolist()) for value in batch.values()))
    """
    expected = "('cuda', [0.0, 1.0, 2.0, 3.0]) ('cpu', [0.0, 1.0, 2.0, 3.0])"
    assert script(tmp_path, source, PICKLING).stdout.splitlines() == [expected] * 2


class Rows(torch.utils.data.Dataset):
    def __init__(self, device):
        self.rows = torch.arange(8, device=device)

    def __len__(self):
        return 8

    def __getitem__(self, i):
        return self.rows[i]


def test_check_names_a_gpu_tensor_that_the_dataset_holds():
    (finding,) = mpdata.check(Rows("cuda")).findings
    assert (finding.code, finding.where) == ("MP210", "dataset.rows")


def test_check_passes_a_pinning_loader_while_the_gpu_is_in_use():
    torch.ones(1, device="cuda")
    loader = mpdata.DataLoader(Rows("cpu"), 2, num_workers=2, pin_memory=True)
    assert mpdata.check(loader).findings == []


@pytest.mark.parametrize("name", ["wavenet", "vocoder"])
def test_an_audio_example_trains(name, tmp_path):
    arguments = ["--device", "cuda", "--start-method", QUICK]
    output = python(ROOT / "examples" / f"train_{name}.py", *arguments, cwd=tmp_path).stdout
    before, after = losses(output)
    assert after < 0.9 * before


@needs_torchrun
def test_the_reid_example_trains_under_torchrun(tmp_path):
    source = """
        import shutil
        from examples import train_reid

        train_reid.main()
        shutil.copy("runs/reid/results.json", "0.json")
    """
    _, (results,) = torchrun(tmp_path, source, "--device", "cuda", ranks=1, fresh=True)
    assert results["after"]["mAP"] > results["before"]["mAP"] + 0.1
