"""The training examples under torchrun."""

import json

import numpy as np
import pytest
import soundfile
import torch

import mpdata
from examples import train_reid, train_vocoder, train_wavenet
from tests.examples.running import losses
from tests.helpers import QUICK
from tests.ranks import needs_torchrun, torchrun

pytestmark = needs_torchrun

# Runs an example and reports on it. Each rank gets an --out of its own, to show who writes.
WATCHED = """
    import importlib, json, os, pathlib, sys
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook
    from mpdata.loader.position import Position

    passes, weights, mappings, note = {}, {}, [], Position._add_to_checksum

    def noted(self, batch):
        passes.setdefault(self, []).append(batch)
        return note(self, batch)

    def stepped(optimizer, *_):
        weights[optimizer] = [p.sum().item() for p in optimizer.param_groups[0]["params"]]

    def watched(loader):
        for batch in batches(loader):
            mappings.append(loader.dataset.mapping.tolist())
            yield batch

    if __name__ == "__main__":
        rank, example = os.environ["RANK"], importlib.import_module("examples." + sys.argv.pop(1))
        Position._add_to_checksum = noted
        batches, example.batches = getattr(example, "batches", None), watched
        register_optimizer_step_post_hook(stepped)
        sys.argv += ["--out", "out" + rank]
        example.main()
        report = {
            "passes": [sum(seen[: where.batches], []) for where, seen in passes.items()],
            "weights": list(weights.values()),
            "seed": torch.initial_seed(),
            "mappings": mappings,
        }
        pathlib.Path(rank + ".json").write_text(json.dumps(report))
"""


def run(folder, name, *options, method=QUICK, **launch):
    options = [*options, "--workers", 1, "--start-method", method]
    result, reports = torchrun(folder, WATCHED, name, *options, **launch)
    assert reports[0]["weights"]
    assert all(report["weights"] == reports[0]["weights"] for report in reports)
    assert [path.name for path in folder.glob("out*")] == ["out0"]
    assert result.stdout.lower().count("wrote ") == 1
    assert result.stderr.count("training:   0%") <= 2  # one bar, which a message draws again
    return result.stdout, reports


def together(reports, n):
    return sorted(index for report in reports for index in report["passes"][n])


def test_wavenet_on_three_ranks_validates_each_of_ten_windows_once(tmp_path):
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio" / "a.wav", np.sin(np.arange(256 * 255) / 9) / 2, 16000)
    options = ["--data", "audio", "--steps", 4, "--batch-size", 2, "--generate", 5]
    output, reports = run(tmp_path, "train_wavenet", *options, ranks=3)
    assert [together(reports, n) for n in (0, 2, 3)] == [list(range(10))] * 3
    assert len(set(together(reports, 1))) == 3 * 4 * 2

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = train_wavenet.WaveNet()
    with train_wavenet.WavenetDataset(
        tmp_path / "out0" / "dataset.npz", 511, 256, train=False, test_stride=25
    ) as windows:
        batch = torch.utils.data.default_collate(list(windows))
    alone = train_wavenet.loss_of(model, batch, "cpu").item()
    assert losses(output)[0] == pytest.approx(alone, abs=1e-3)


def test_vocoder_ranks_split_the_clips_and_one_may_have_none_to_validate(tmp_path):
    clips = train_vocoder.make_audio(tmp_path / "vowels")
    for path in sorted(clips.iterdir())[7:]:
        path.unlink()
    options = ["--data", "vowels", "--steps", 6, "--batch-size", 1]
    output, (first, second) = run(tmp_path, "train_vocoder", *options, method="spawn")
    assert output.count("validation loss") == 1
    assert [first["passes"].pop(0), first["passes"].pop()] == [[0], [0]]
    assert len(second["passes"]) == 2
    assert [together([first, second], n) for n in (0, 1)] == [list(range(6))] * 2
    assert first["passes"][0] != first["passes"][1]
    assert first["mappings"] == second["mappings"]
    assert first["seed"] != second["seed"]


def test_reid_ranks_score_as_one_process_does(tmp_path):
    (tmp_path / "images").mkdir()
    images = train_reid.make_images(tmp_path / "images", identities=15, cameras=9)
    options = ["--data", images, "--epochs", 2, "--size", 16, 16, "--batch-size", 8]
    _, reports = run(tmp_path, "train_reid", *options, fresh=True)
    assert together(reports, 0) == together(reports, 3) == list(range(5 * 9))
    assert len(set(together(reports, 1))) == 10 * 8
    assert reports[0]["passes"][1] != reports[0]["passes"][2]

    splits = mpdata.ReidSplits.from_folder(
        images, test_fraction=1 / 3, dataset_class=train_reid.ReidImages, size=(16, 16), seed=0
    )
    net = train_reid.Net(splits.train.num_pids)
    net.load_state_dict(torch.load(tmp_path / "out0" / "model.pt"))
    loader = mpdata.DataLoader(splits.query + splits.gallery, 8)
    alone = train_reid.evaluate(net, loader, len(splits.query), "cpu")
    results = json.loads((tmp_path / "out0" / "results.json").read_text())
    assert results["after"] == pytest.approx(alone)
