import json
import runpy
import zipfile

import pytest
import torch

import mpdata
from tests.helpers import QUICK, ROOT, python
from tests.whole_batches import assert_whole_batches_match

SCRIPT = ROOT / "examples" / "train_reid.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def test_training_with_workers_lowers_the_loss_and_raises_map(tmp_path):
    python(SCRIPT, "--epochs", 4, "--size", 16, 16, "--start-method", QUICK, cwd=tmp_path)
    results = json.loads((tmp_path / "runs" / "reid" / "results.json").read_text())
    assert results["loss"][-1] < 0.8 * results["loss"][0]
    assert results["after"]["mAP"] > results["before"]["mAP"] + 0.1
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_scores_match_a_worked_example(example):
    # Query 0 loses gallery image 0 (same camera) and finds the rest at ranks 2 and 3.
    # Query 1 finds its one match first. Query 2 has no match, and does not count.
    distances = torch.tensor([[0, 1, 2, 3], [3, 0, 2, 1], [0, 1, 2, 3]])
    labels = [7, 8, 9], [0, 0, 0], [7, 8, 7, 7], [0, 1, 1, 2]
    scores = example["rank1_and_map"](distances, *map(torch.tensor, labels))
    assert scores == pytest.approx({"rank1": 1 / 2, "mAP": ((1 / 2 + 2 / 3) / 2 + 1) / 2})


def test_a_folder_that_holds_a_zip_gives_whole_batches_shifted_in_training(example, tmp_path):
    (tmp_path / "data").mkdir()
    example["make_images"](tmp_path, identities=2, cameras=2)
    with zipfile.ZipFile(tmp_path / "data" / "a.zip", "w") as archive:
        for path in tmp_path.glob("*.jpg"):
            archive.write(path, path.name)
    splits = mpdata.ReidSplits.from_folder(tmp_path / "data", dataset_class=example["ReidImages"])
    for dataset, is_shifted in ((splits.train, True), (splits.query, False)):
        plain = mpdata.ImageListDataset([(dataset[0]["impath"], 0, 0)], size=(256, 128))
        assert (
            torch.allclose(dataset[0]["img"], plain[0]["img"] / 127.5 - 1, atol=0.02) != is_shifted
        )
        assert_whole_batches_match(dataset, batch_size=2)
    root = tmp_path / "data" / "a.zip"
    rows = [("0001_c1.jpg", 1, 1), ("0002_c2.jpg", 2, 2)]
    item = example["ReidImages"](rows, root=root, train=True)[1]
    assert item.pop("img").shape == (3, 256, 128)
    assert item == {"pid": 1, "camid": 2, "impath": str(root / "0002_c2.jpg")}


def test_the_triplet_loss_matches_a_worked_example(example):
    # Every match is at distance 1. The nearest stranger is at 1, 0, 0 and 1.
    features = torch.tensor([[1.0, 0], [0, 1], [0, 1], [-1, 0]])
    loss = example["triplet_loss"](features, torch.tensor([0, 0, 1, 1]))
    assert loss.item() == pytest.approx((0.3 + 1.3 + 1.3 + 0.3) / 4)
