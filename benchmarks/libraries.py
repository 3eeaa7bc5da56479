"""Try other libraries' handles in real workers, for the table in docs/migration.md.

    python -m benchmarks.libraries [NAME ...]

Each dataset holds one handle and reads from it in the parent. Its rows from two workers of
``mpdata.DataLoader`` are then compared with those from none, first with the plain handle and then
with ``mpdata.lazy``. A library that is not installed is skipped, and so is one whose server is not
on the PATH. Servers listen on the loopback address only. This script needs a system that can fork.
"""

import argparse
import contextlib
import functools
import http.server
import importlib
import importlib.util
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mpdata

ROWS, READS = 60, 240
PATIENCE = 60  # seconds without a batch that count as a hang; a sixth of that under fork
METHODS = ("fork", "spawn", "forkserver")
# Each row is longer than a read buffer, so that a shared position shows as wrong data.
PIXELS = np.random.default_rng(0).integers(0, 256, (ROWS, 96, 96, 3), np.uint8)
TABLE = PIXELS.reshape(ROWS, -1)


class Case(NamedTuple):
    call: str  # what the table shows
    opener: Callable[[], Any]
    read: Callable[[Any, int], Any]


class Holder:
    def __init__(self, handle: Any, read: Callable[[Any, int], Any]) -> None:
        self.handle, self.read = handle, read

    def __len__(self) -> int:
        return READS

    def __getitem__(self, i: int) -> int:
        return zlib.crc32(np.asarray(self.read(self.handle, i * 37 % ROWS)).tobytes())


def write_video(path: str, codec: str, pixel_format: str) -> None:
    import av

    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25, width=96, height=96, pix_fmt=pixel_format)
        stream.codec_context.gop_size = 1
        for image in PIXELS:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        file.mux(stream.encode())


def opencv(cv2: Any, stack: contextlib.ExitStack, codec: str = "MJPG") -> Case:
    writer = cv2.VideoWriter("cv.avi", cv2.VideoWriter_fourcc(*codec), 25, (96, 96))
    for image in PIXELS:
        writer.write(image)
    writer.release()

    def read(video: Any, i: int) -> Any:
        video.set(cv2.CAP_PROP_POS_FRAMES, i)
        found, frame = video.read()
        return frame if found else -1

    return Case(f"`cv2.VideoCapture`, {codec}", lambda: cv2.VideoCapture("cv.avi"), read)


def pyav(av: Any, stack: contextlib.ExitStack, codec: str = "mjpeg") -> Case:
    # Writing converts pixels, which would start PyAV's threads in this process.
    apart(write_video, "av.mkv", codec, "yuvj420p" if codec == "mjpeg" else "yuv420p")

    pixels = None if codec == "mjpeg" else "rgb24"

    def read(file: Any, i: int) -> Any:
        file.seek(40 * i, stream=file.streams.video[0])
        return next(file.decode(video=0)).to_ndarray(format=pixels)

    return Case(
        f"`av.open`, {codec} {'to RGB' if pixels else 'as stored'}", lambda: av.open("av.mkv"), read
    )


def netcdf(netcdf4: Any, stack: contextlib.ExitStack, form: str = "NETCDF3_CLASSIC") -> Case:
    with netcdf4.Dataset("a.nc", "w", format=form) as file:
        file.createDimension("row", ROWS)
        file.createDimension("column", TABLE.shape[1])
        file.createVariable("x", "i4", ("row", "column"))[:] = TABLE
    return Case(
        f"`netCDF4.Dataset`, {form}", lambda: netcdf4.Dataset("a.nc"), lambda f, i: f["x"][i]
    )


def parquet(pyarrow: Any, stack: contextlib.ExitStack) -> Case:
    module = importlib.import_module("pyarrow.parquet")
    module.write_table(pyarrow.table({"x": list(map(bytes, TABLE))}), "a.parquet", row_group_size=1)

    def read(file: Any, i: int) -> Any:
        return file.read_row_group(i)["x"][0].as_py()

    return Case("`pyarrow.parquet.ParquetFile`", lambda: module.ParquetFile("a.parquet"), read)


def tiff(tifffile: Any, stack: contextlib.ExitStack) -> Case:
    tifffile.imwrite("a.tif", PIXELS, photometric="rgb")
    opener = functools.partial(tifffile.TiffFile, "a.tif")
    return Case("`tifffile.TiffFile`", opener, lambda file, i: file.pages[i].asarray())


def pytables(tables: Any, stack: contextlib.ExitStack) -> Case:
    with tables.open_file("a.h5", "w") as file:
        file.create_array("/", "x", TABLE)
    return Case("`tables.open_file`", lambda: tables.open_file("a.h5"), lambda f, i: f.root.x[i])


def raster(rasterio: Any, stack: contextlib.ExitStack) -> Case:
    options = {"width": TABLE.shape[1], "height": ROWS, "count": 1, "dtype": "uint8"}
    with rasterio.open("geo.tif", "w", "GTiff", **options) as file:
        file.write(TABLE, 1)

    def read(file: Any, i: int) -> Any:
        return file.read(1, window=((i, i + 1), (0, TABLE.shape[1])))

    return Case("`rasterio.open`", lambda: rasterio.open("geo.tif"), read)


def fasta(pysam: Any, stack: contextlib.ExitStack) -> Case:
    letters = np.frombuffer(b"ACGT", np.uint8)[TABLE % 4]
    Path("a.fa").write_bytes(b"".join(b">%d\n%s\n" % (i, bytes(x)) for i, x in enumerate(letters)))
    pysam.faidx("a.fa")
    return Case("`pysam.FastaFile`", lambda: pysam.FastaFile("a.fa"), lambda f, i: f.fetch(str(i)))


def duck(duckdb: Any, stack: contextlib.ExitStack) -> Case:
    with duckdb.connect("a.duckdb") as database:
        database.execute(f"CREATE TABLE t AS SELECT range i, md5(i::TEXT) x FROM range({ROWS})")

    def read(database: Any, i: int) -> Any:
        return database.execute("SELECT x FROM t WHERE i = ?", [i]).fetchall()

    def opener() -> Any:  # Pickle refuses duckdb.connect itself.
        return duckdb.connect("a.duckdb", read_only=True)

    return Case("`duckdb.connect`, read-only", opener, read)


def augmentation(albumentations: Any, stack: contextlib.ExitStack) -> Case:
    def make() -> Any:
        return albumentations.Compose([albumentations.HorizontalFlip(p=1)])

    return Case("`albumentations.Compose`", make, lambda flip, i: flip(image=PIXELS[i])["image"])


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        body = self.path.encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def http_session(requests: Any, stack: contextlib.ExitStack) -> Case:
    server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}"

    def session() -> Any:
        client = requests.Session()
        client.trust_env = False  # No proxy must see these requests.
        return client

    return Case("`requests.Session`", session, lambda client, i: client.get(f"{url}/{i}").text)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def serve(
    stack: contextlib.ExitStack, command: str, connect: Callable[[], Any], **options: Any
) -> None:
    """Start a server, wait until it answers, and stop it when the stack closes."""
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = stack.enter_context(subprocess.Popen(command.split(), **quiet, **options))
    stack.callback(server.send_signal, signal.SIGINT)
    for _ in range(200):
        with contextlib.suppress(Exception):
            return connect().close()
        time.sleep(0.1)
    raise RuntimeError(f"This server did not start: {command}")


def redis_client(redis: Any, stack: contextlib.ExitStack) -> Case:
    port = free_port()
    opener = functools.partial(redis.Redis, "127.0.0.1", port)
    command = f"redis-server --bind 127.0.0.1 --port {port}"
    serve(stack, command, lambda: opener(single_connection_client=True))
    with opener() as client:
        client.mset({str(i): bytes(row) for i, row in enumerate(TABLE)})
    return Case("`redis.Redis`", opener, lambda client, i: client.get(str(i)))


def postgres(psycopg: Any, stack: contextlib.ExitStack) -> Case:
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    if user:
        shutil.chown(folder, user)
    options: Any = {"user": user, "cwd": folder}
    command = "initdb -D data -U reader -A trust --no-sync"
    subprocess.run(command.split(), check=True, capture_output=True, **options)
    opener = functools.partial(psycopg.connect, f"postgresql://reader@127.0.0.1:{port}/postgres")
    serve(stack, f"postgres -D data -h 127.0.0.1 -p {port} -k {folder}", opener, **options)

    def read(database: Any, i: int) -> Any:
        return database.execute("SELECT md5(%s)", [str(i)]).fetchall()

    return Case("`psycopg.connect`", opener, read)


# The module, what sets up its case, and the programs that it needs.
TRIALS: list[tuple[str, Callable[..., Case], str]] = [
    ("cv2", opencv, ""),
    ("cv2", functools.partial(opencv, codec="FMP4"), ""),
    ("av", pyav, ""),
    ("av", functools.partial(pyav, codec="h264"), ""),
    ("netCDF4", netcdf, ""),
    ("netCDF4", functools.partial(netcdf, form="NETCDF4"), ""),
    ("pyarrow", parquet, ""),
    ("tifffile", tiff, ""),
    ("tables", pytables, ""),
    ("rasterio", raster, ""),
    ("pysam", fasta, ""),
    ("duckdb", duck, ""),
    ("requests", http_session, ""),
    ("redis", redis_client, "redis-server"),
    ("psycopg", postgres, "initdb postgres"),
    ("albumentations", augmentation, ""),
]


def outcome(case: Case, method: str, is_lazy: bool, right: list[int]) -> str:
    """One word for how a pass went. The details of a failure go to stderr."""
    dataset = Holder(mpdata.lazy(case.opener) if is_lazy else case.opener(), case.read)
    dataset[0]
    timeout = PATIENCE / 6 if method == "fork" else PATIENCE
    options: Any = {"multiprocessing_context": method, "timeout": timeout, "collate_fn": list}
    try:
        rows = [
            row for rows in mpdata.DataLoader(dataset, 10, num_workers=2, **options) for row in rows
        ]
    except Exception as error:
        print(f"{case.call}, {method}, lazy={is_lazy}: {str(error)[-700:]}\n", file=sys.stderr)
        if isinstance(error, mpdata.TransferError):
            return "Refused"
        return "Hangs" if "timed out" in str(error) else "Error"
    wrong = sum(a != b for a, b in zip(rows, right, strict=True))
    return f"{wrong} WRONG" if wrong else "Right"


def apart(function: Callable[..., Any], *args: object) -> Any:
    """Call the function in a forked process, so that no trial leaves anything for the next."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=lambda: results.put(function(*args)))
    process.start()
    process.join((10 if function is table_row else 2) * PATIENCE)
    process.kill()
    return "Crashes or hangs" if results.empty() else results.get()


def table_row(name: str, set_up: Callable[..., Case], methods: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.chdir(folder)
        module = importlib.import_module(name)
        case = set_up(module, stack)
        right = apart(lambda: list(mpdata.DataLoader(Holder(case.opener(), case.read), None)))
        assert len(set(right)) == ROWS, f"{name} does not give distinct rows without workers"
        cells = [
            apart(outcome, case, method, is_lazy, right)
            for is_lazy in (False, True)
            for method in methods
        ]
    return f"| {case.call} | {module.__version__} | {' | '.join(cells)} |"


def table(names: list[str], methods: list[str]) -> Iterator[str]:
    heads = ["Handle", "Version", *methods, *(f"`lazy`, {method}" for method in methods)]
    yield f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}"
    for name, set_up, programs in TRIALS:
        if names and name not in names:
            continue
        if importlib.util.find_spec(name) and all(map(shutil.which, programs.split())):
            yield apart(table_row, name, set_up, methods)
        else:
            print(f"Skipped {name}, which is not installed or has no server.", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the modules to try; all by default")
    parser.add_argument("--method", action="append", choices=METHODS)
    arguments = parser.parse_args()
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    warnings.filterwarnings("ignore", "This DataLoader will create|Dataset has no geotransform")
    importlib.import_module("mpdata.loader.loader")  # Each forked trial then has torch already.
    for line in table(arguments.names, arguments.method or list(METHODS)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
