"""A file server on 127.0.0.1 that waits before each response. ``remote`` starts it."""

import asyncio
import io
import sys

import numpy as np
import soundfile
from aiohttp import web
from PIL import Image


def serve(latency: float, seconds: int, rate: int) -> None:
    """Any ``<n>.jpg`` is one of 64 images, and any ``<n>.wav`` is the one clip."""
    rng, images, sent = np.random.default_rng(0), [], 0
    for _ in range(64):
        small = Image.fromarray(rng.integers(0, 256, (16, 8, 3), np.uint8))
        small.resize((64, 128)).save(file := io.BytesIO(), "JPEG")
        images.append(file.getvalue())
    samples = rng.integers(-9999, 9999, seconds * rate, np.int16)
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV")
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


if __name__ == "__main__":
    serve(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
