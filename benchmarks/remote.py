"""Reading over HTTP: how fast small images arrive, and how many bytes chunks of audio cost.

Run it as ``python -m benchmarks.remote``. The server has a process of its own on 127.0.0.1, and
waits before each response. It needs aiohttp.
"""

import contextlib
import http.client
import io
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image

import mpdata
from benchmarks import command
from benchmarks.report import Table

BATCH, WORKERS, RATE = 64, 2, 16_000
LATENCY, SECONDS, IMAGES, CLIPS = 0.05, 300, 1_280, 256


@contextlib.contextmanager
def server(latency: float, seconds: int) -> Iterator[int]:
    script = Path(__file__).with_name("slow_server.py")
    words = [sys.executable, *map(str, (script, latency, seconds, RATE))]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


class OneRequestEach:
    """Each worker keeps its connection, and decodes with Pillow."""

    def __init__(self, port: int, count: int) -> None:
        self.port, self.count, self.connection = port, count, None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, object]:
        self.connection = self.connection or http.client.HTTPConnection("127.0.0.1", self.port)
        self.connection.request("GET", f"/{index}.jpg")
        image = Image.open(io.BytesIO(self.connection.getresponse().read())).convert("RGB")
        return {"img": np.array(image).transpose(2, 0, 1), "pid": index}


def items_a_second(loader) -> float:
    """Over a whole pass, with the start of its workers."""
    start = time.perf_counter()
    count = sum(len(batch["pid"]) for batch in loader)
    return count / (time.perf_counter() - start)


def images(port: int, count: int, repeats: int) -> tuple[float, float]:
    """The items a second of the baseline and of mpdata, which read the same files."""
    rows = [(f"http://127.0.0.1:{port}/{n}.jpg", n) for n in range(count)]
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": WORKERS}
    ours = mpdata.DataLoader(mpdata.ImageListDataset(rows), **options)
    # The baseline only waits, so one pass gives its speed.
    stock = items_a_second(torch.utils.data.DataLoader(OneRequestEach(port, count), **options))
    return stock, median(items_a_second(ours) for _ in range(repeats))


def chunks(port: int, files: int) -> tuple[int, int, int]:
    """The bytes of one chunk from each file, and those fetched to index and then to read them."""

    def sent() -> int:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/sent")
            return int(connection.getresponse().read())

    before = sent()
    urls = [f"http://127.0.0.1:{port}/{n}.wav" for n in range(files)]
    dataset, indexed = mpdata.AudioChunkDataset(urls, RATE), sent()
    loader = mpdata.DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS)
    own = sum(2 * batch["audio"].numel() for batch in loader)
    return own, indexed - before, sent() - indexed


def run(settings: command.Settings) -> list[Table]:
    with server(LATENCY, 3 if settings.is_tiny else SECONDS) as port:
        stock, ours = images(port, 4 if settings.is_tiny else IMAGES, settings.repeats)
        own, indexing, reading = chunks(port, 4 if settings.is_tiny else CLIPS)
    speed = f"{stock:,.0f} items/s, one request at a time", f"{ours:,.0f} items/s"
    size = f"{own:,} bytes in the chunks", f"{reading:,} bytes fetched, and {indexing:,} to index"
    lines = [
        ["Small JPEGs", *speed, f"{ours / stock:.1f}×"],
        ["1-second chunks of long WAVs", *size, f"{(indexing + reading) / own:.2f}×"],
    ]
    return [Table("remote", ["Work", "Baseline", "mpdata", "Ratio"], lines)]


ROWS = {"remote": run}

if __name__ == "__main__":
    sys.exit(command.main(__doc__, ROWS))
