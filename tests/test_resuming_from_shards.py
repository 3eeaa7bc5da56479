"""The re-identification example on two ranks, from tar shards on an S3 server."""

import io
import json
import tarfile

import torch

from examples import train_reid
from tests.ranks import needs_torchrun, torchrun
from tests.servers import bucket  # noqa: F401

pytestmark = needs_torchrun

# Runs the example, and notes a checksum of each batch that the network is trained on.
WATCHED = """
    import json, os, pathlib, zlib
    from examples import train_reid

    seen, forward = [], train_reid.Net.forward

    def noting(self, images):
        seen.append(zlib.crc32(images.numpy().tobytes()))
        return forward(self, images)

    if __name__ == "__main__":
        train_reid.Net.forward = noting
        train_reid.main()
        pathlib.Path(os.environ["RANK"] + ".json").write_text(json.dumps(seen))
"""


def shard(paths):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for path in paths:
            pid, camid = map(int, path.stem.split("_c"))
            ids = json.dumps({"pid": pid, "camid": camid}).encode()
            for suffix, data in ((".jpg", path.read_bytes()), (".json", ids)):
                member = tarfile.TarInfo(path.stem + suffix)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def test_a_run_stopped_in_mid_epoch_resumes_to_the_same_batches(bucket, tmp_path, monkeypatch):  # noqa: F811
    images = sorted(train_reid.make_images(tmp_path, identities=14, cameras=4).glob("*.jpg"))
    shards = {"train-0": images[:24], "train-1": images[24:48], "query-0": images[48::4]}
    for name, paths in {**shards, "gallery-0": images[49::2]}.items():
        bucket.put(f"{name}.tar", shard(paths))
    names = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret", "ENDPOINT_URL": "endpoint_url"}
    for variable, option in names.items():
        monkeypatch.setenv(f"AWS_{variable}", bucket.options[option])
    monkeypatch.setenv("FSSPEC_S3_ENDPOINT_URL", bucket.options["endpoint_url"])
    options = ["--shards", bucket.url, "--epochs", 3, "--size", 16, 16, "--batch-size", 8]
    options += ["--workers", 1]

    _, whole = torchrun(tmp_path, WATCHED, *options, "--out", "whole")
    _, first = torchrun(tmp_path, WATCHED, *options, "--out", "parts", "--stop-after", 4)
    _, rest = torchrun(tmp_path, WATCHED, *options, "--out", "parts", "--resume")

    assert len({*whole[0], *whole[1]}) == 2 * 9  # An epoch has 3 steps on each rank.
    assert (first, rest) == ([seen[:4] for seen in whole], [seen[4:] for seen in whole])
    models = (torch.load(tmp_path / name / "model.pt") for name in ("whole", "parts"))
    torch.testing.assert_close(*models)
