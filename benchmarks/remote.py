"""Reading over HTTP: how fast small images arrive, and how many bytes chunks of audio cost.

Run it as ``python benchmarks/remote.py``. The server has a process of its own on 127.0.0.1, and
waits before each response. It needs aiohttp.
"""

import argparse
import asyncio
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
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
LEAST_SPEEDUP, MOST_BYTES = 10, 1.5
BATCH, WORKERS, RATE = 64, 2, 16_000


def serve(latency: float, seconds: int) -> None:
    """Any ``<n>.jpg`` is one of 64 images, and any ``<n>.wav`` is the one clip."""
    import soundfile
    from aiohttp import web

    rng, images, sent = np.random.default_rng(0), [], 0
    for _ in range(64):
        small = Image.fromarray(rng.integers(0, 256, (16, 8, 3), np.uint8))
        small.resize((64, 128)).save(file := io.BytesIO(), "JPEG")
        images.append(file.getvalue())
    samples = rng.integers(-9999, 9999, seconds * RATE, np.int16)
    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    clip = file.getvalue()

    async def answer(request: web.BaseRequest) -> web.Response:
        nonlocal sent
        number, _, suffix = request.path[1:].partition(".")
        if number == "sent":
            return web.Response(text=str(sent))
        await asyncio.sleep(latency)
        if suffix not in ("jpg", "wav"):
            return web.Response(status=404)
        data, headers = clip if suffix == "wav" else images[int(number) % 64], {"ETag": '"1"'}
        if is_range := "Range" in request.headers:
            start, stop, _ = request.http_range.indices(len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data = data[start:stop]
        sent += len(data)
        return web.Response(body=data, status=206 if is_range else 200, headers=headers)

    async def listen() -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(web.Server(answer), "127.0.0.1", 0, backlog=512)
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # It ends with its parent.

    asyncio.run(listen())


@contextlib.contextmanager
def server(latency: float, seconds: int) -> Iterator[int]:
    command = [sys.executable, __file__, "--serve", str(latency), str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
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
    import torch

    import mpdata

    rows = [(f"http://127.0.0.1:{port}/{n}.jpg", n) for n in range(count)]
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": WORKERS}
    ours = mpdata.DataLoader(mpdata.ImageListDataset(rows), **options)
    # The baseline only waits, so one pass gives its speed.
    stock = items_a_second(torch.utils.data.DataLoader(OneRequestEach(port, count), **options))
    return stock, median(items_a_second(ours) for _ in range(repeats))


def chunks(port: int, files: int) -> tuple[int, int, int]:
    """The bytes of one chunk from each file, and those fetched to index and then to read them."""
    import mpdata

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


def table(speeds: tuple[float, float], sizes: tuple[int, int, int]) -> str:
    (stock, ours), (own, indexing, reading) = speeds, sizes
    fetched = (indexing + reading) / own
    fast, lean = (
        "met" if is_met else "missed"
        for is_met in (ours >= LEAST_SPEEDUP * stock, fetched <= MOST_BYTES)
    )
    return (
        "| Work | Baseline | mpdata | Ratio | Target |\n|---|---|---|---|---|\n"
        f"| Small JPEGs | {stock:,.0f} items/s | {ours:,.0f} items/s | {ours / stock:.1f}× "
        f"| {fast} |\n"
        f"| 1-second chunks of long WAVs | {own:,} bytes | {reading:,} bytes, and {indexing:,} "
        f"to index | {fetched:.2f}× | {lean} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds for each response")
    parser.add_argument("--images", type=int, default=1280)
    parser.add_argument("--clips", type=int, default=256, help="files of 5 minutes")
    parser.add_argument("--repeats", type=int, default=5, help="passes of mpdata over the images")
    parser.add_argument("--serve", nargs=2, type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.serve[0], int(args.serve[1]))
    sys.path.insert(0, str(ROOT))
    with server(args.latency, 300) as port:
        print(table(images(port, args.images, args.repeats), chunks(port, args.clips)))


if __name__ == "__main__":
    main()
