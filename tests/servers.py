"""Real servers on 127.0.0.1: HTTP with injected faults, and moto's S3.

Import the fixtures that you need: ``from tests.servers import bucket, web  # noqa: F401``. Both
have ``url``, ``options`` (for ``storage_options=``), ``put(name, data)`` and ``upload(folder)``.
"""

import contextlib
import gzip
import html
import logging
import socket
import struct
import sys
import threading
import time
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import pytest


class Request(NamedTuple):
    name: str
    query: str
    headers: dict
    port: int  # The client's, which tells connections apart.


class Place:
    def upload(self, folder, under=""):
        """Put a local folder's files here, and return the URL of the copy."""
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put((under / path.relative_to(folder)).as_posix(), path.read_bytes())
        return f"{self.url}/{under}".rstrip("/")


class WebServer(ThreadingHTTPServer, Place):
    """Serves ``files``, with ranges, ETags and a page for each folder.

    Attributes:
        latency: The seconds before each response.
        faults: One is used up by each request for a file: a status, "reset", "short", "stall",
            "wrong range", or None for a good response.
        broken: By name, a fault that never passes.
        quirks: Any of "no ranges", "no length", "chunked", "gzip", "redirect", "no etag",
            "no listing" and "small ranges".
        guard: A function of the ``Request``. If it returns False, the answer is 403.
        requests, sent, most_at_once: What was asked, the bytes of files sent, and the overlap.
    """

    request_queue_size = 512
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.options = f"http://127.0.0.1:{self.server_port}", {}
        self.files, self.tags, self.lock, self.ended = {}, {}, threading.Lock(), threading.Event()
        self.latency, self.faults, self.broken, self.quirks = 0, [], {}, set()
        self.guard, self.active = lambda request: True, 0
        self.reset_counters()

    def reset_counters(self):
        self.requests, self.sent, self.most_at_once = [], 0, 0

    def put(self, name, data):
        self.files[name], self.tags[name] = data, f'"{zlib.crc32(data):x}"'
        return f"{self.url}/{name}"

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # A worker may end at any time.
            super().handle_error(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.ended.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        name = unquote(path[1:]).removeprefix("moved/")
        request = Request(name, query, dict(self.headers), self.client_address[1])
        with server.lock:
            server.requests.append(request)
            server.active += 1
            server.most_at_once = max(server.most_at_once, server.active)
            fault = server.faults.pop(0) if server.faults and name in server.files else None
        time.sleep(server.latency)
        with server.lock:
            server.active -= 1
        fault = server.broken.get(name, fault)
        if fault in ("reset", "stall") or server.ended.is_set():
            server.ended.wait(60 if fault == "stall" else 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.hang_up()
        elif isinstance(fault, int) or not server.guard(request):
            self.answer(fault or 403, self.path.encode())
        elif "redirect" in server.quirks and not path.startswith("/moved/"):
            self.answer(302, Location=f"/moved{self.path}")
        elif name in server.files:
            self.send_file(name, fault)
        else:
            self.send_folder(path, name)

    do_HEAD = do_GET

    def send_folder(self, path, name):
        start = name.rstrip("/") + "/" if name else ""
        inside = (each[len(start) :] for each in list(self.server.files) if each.startswith(start))
        names = sorted({"".join(each.partition("/")[:2]) for each in inside})
        if not names or "no listing" in self.server.quirks:
            return self.answer(404)
        if not path.endswith("/"):
            return self.answer(301, Location=self.path.replace(path, path + "/", 1))
        links = (f'<a href="{quote(each)}">{html.escape(each)}</a>' for each in ["../", *names])
        self.answer(200, "\n".join(links).encode(), **{"Content-Type": "text/html"})

    def send_file(self, name, fault):
        server, quirks, status = self.server, self.server.quirks, 200
        data, headers = server.files[name], {"Content-Type": "application/octet-stream"}
        if "no etag" not in quirks:
            headers["ETag"] = server.tags[name]
        if "gzip" in quirks:
            data, headers["Content-Encoding"] = gzip.compress(data, 1, mtime=0), "gzip"
        if "Range" in self.headers and "no ranges" not in quirks:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), min(int(last or len(data)), len(data) - 1)
            if first >= len(data):
                return self.answer(416, **{"Content-Range": f"bytes */{len(data)}"})
            first += fault == "wrong range"
            last = min(last, first + 999) if "small ranges" in quirks else last
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            status, data = 206, data[first : last + 1]
        with server.lock:
            server.sent += len(data) * (self.command == "GET")
        self.answer(status, data, fault == "short", **headers)

    def answer(self, status, data=b"", is_short=False, **headers):
        if "chunked" in self.server.quirks:
            headers["Transfer-Encoding"] = "chunked"
            data = (b"%x\r\n%s\r\n" % (len(data), data) if data else b"") + b"0\r\n\r\n"
        elif "no length" in self.server.quirks:
            headers["Connection"] = "close"
        else:
            headers["Content-Length"] = len(data)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*map(str, header))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if is_short else data)
        if is_short:
            self.hang_up()

    def hang_up(self):
        self.close_connection = True
        with contextlib.suppress(OSError):  # A forked worker may hold a copy of the socket.
            self.connection.shutdown(socket.SHUT_RDWR)


class Bucket(Place):
    """A new bucket. ``requests`` holds the method and the path with its query of each request."""

    def __init__(self, server):
        self.client, self.options, self.requests = server
        self.name = f"set-{uuid.uuid4().hex[:8]}"
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)
        self.requests.clear()

    def put(self, name, data):
        self.client.put_object(Bucket=self.name, Key=name, Body=data)
        return f"{self.url}/{name}"


def s3_options(endpoint):
    """Dummy credentials and an endpoint, so that nothing looks for real ones."""
    keys = {"key": "dummy-key-id", "secret": "dummy-secret-key"}
    return {**keys, "endpoint_url": endpoint, "client_kwargs": {"region_name": "us-east-1"}}


@pytest.fixture
def web():
    pytest.importorskip("aiohttp")
    with WebServer() as server:
        yield server


_s3_server = []  # One for each test process, since it takes seconds to start.


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    if not _s3_server:
        _s3_server.append(_start_s3())
    return Bucket(_s3_server[0])


def _start_s3():
    import botocore.session
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    app, requests = create_backend_app("s3"), []

    def counted(environ, start_response):
        requests.append((environ["REQUEST_METHOD"], environ["RAW_URI"]))
        return app(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = s3_options(f"http://127.0.0.1:{server.server_port}")
    client = botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=options["endpoint_url"],
        aws_access_key_id=options["key"],
        aws_secret_access_key=options["secret"],
    )
    return client, options, requests
