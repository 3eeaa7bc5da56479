"""Files of ``torch.save``, as features and as rows."""

import os

import numpy as np
import pytest
import soundfile
import torch

import mpdata
from tests.helpers import load
from tests.servers import web  # noqa: F401

MEL = torch.arange(3 * 20.0).reshape(3, 20)
STEM = "a_name_that_runs_past_the_bytes_by_which_formats_are_told_apart"
SAVED = {
    "plain": MEL,
    "frames first": MEL.T.contiguous(),
    "transposed view": MEL.T,
    "leading axis": MEL[None],
    "part of a batch": torch.stack([-MEL, MEL])[1],
    "view with gaps": torch.cat([MEL, -MEL], 1)[:, :20],
    "parameter": torch.nn.Parameter(MEL),
    "half": MEL.half(),
    "bfloat16": MEL.bfloat16(),
    "dict of one": {"mel": MEL, "rate": 8000},
    "dict of two": {"pitch": -MEL, "feats": MEL},
    "old format": MEL,
}


def features(folder, saved, **options):
    soundfile.write(folder / f"{STEM}.wav", np.zeros(200), 8000)
    torch.save(saved, folder / f"{STEM}.pt", **options)
    return mpdata.AudioChunkDataset(folder, 50, stride=50, features=folder, hop_length=10)


@pytest.mark.parametrize("name", SAVED)
def test_features_match_the_saved_tensor(tmp_path, name):
    dataset = features(tmp_path, SAVED[name], _use_new_zipfile_serialization=name != "old format")
    for _ in "ab":
        parts = [item["features"] for item in dataset]
        assert torch.equal(torch.cat(parts, 1).float(), MEL)
        parts[0].zero_()
    assert mpdata.scan(dataset).ok


def test_workers_read_by_range_and_whole(tmp_path, method):
    for name in ("plain", "bfloat16"):
        items = load(features(tmp_path, SAVED[name]), method)
        assert torch.equal(torch.cat([item["features"] for item in items], 1), MEL)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_other_contents_are_refused_and_no_code_runs(tmp_path):
    for saved, message in [
        ({"feats": MEL, "hook": MakesFolder(tmp_path / "ran")}, "weights_only=True"),
        ([MEL], "list is not a tensor"),
        (MEL.to_sparse(), "not a dense tensor"),
    ]:
        with pytest.raises(mpdata.RecordError, match=rf"apart\.pt: .*{message}"):
            features(tmp_path, saved)
    assert not (tmp_path / "ran").exists()


def test_a_folder_of_arrays_passes_over_checkpoints(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((2, 20), "f4"))
    torch.save(MEL, tmp_path / "model.pt")
    assert len(mpdata.ArrayDataset(tmp_path)) == len(mpdata.ArrayDataset(tmp_path / "*")) == 2
    assert torch.equal(mpdata.ArrayDataset(tmp_path / "model.pt", "x")[2]["x"], MEL[2])


@pytest.mark.parametrize("tensor", [MEL.bfloat16(), MEL[:, ::2], (MEL * 1j).conj()])
def test_a_tensor_that_is_loaded_whole_gives_rows_and_windows(tmp_path, tensor):
    torch.save(tensor, tmp_path / "a.pt")
    assert (mpdata.ArrayDataset(tmp_path / "a.pt")[1]["arr_0"] == tensor[1]).all()
    assert (mpdata.ArrayDataset(tmp_path / "a.pt", "x", window=2)[1]["x"] == tensor[1:]).all()


@pytest.mark.skipif(torch.__version__ < "2.13", reason="this torch may read values to find a shape")
def test_a_lone_tensor_is_not_fetched_whole(tmp_path, web):  # noqa: F811
    torch.save(rows := torch.arange(2.0**21).reshape(-1, 16), tmp_path / "a.pt")
    dataset = mpdata.ArrayDataset(f"{web.upload(tmp_path)}/a.pt")
    assert torch.equal(dataset[70_000]["arr_0"], rows[70_000]) and web.sent < rows.nbytes / 8
