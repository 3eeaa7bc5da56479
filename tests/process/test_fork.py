"""What a forked child shares with its parent, whichever library opened it."""

import contextlib
import logging
import logging.handlers
import multiprocessing
import os
import select
import socket
import socketserver
import sqlite3
import sys
import threading
import types
from multiprocessing.managers import SyncManager

import lmdb
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import mpdata
from mpdata.process.fork import held
from tests.files import ROWS, SIZE, open_plain, read
from tests.helpers import as_is, drain, load, needs_fork, script
from tests.process.test_safe import EXPECTED, Items

pytestmark = needs_fork


def ours(dataset, workers=2, **options):
    options |= {"num_workers": workers, "multiprocessing_context": "fork", "timeout": 60}
    return drain(iter(mpdata.DataLoader(dataset, None, collate_fn=as_is, **options)))


def in_a_process(function):
    """What the function returns in a forked child that is no loader's worker."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run():
        try:
            results.put(function())
        except Exception as error:
            results.put(repr(error))

    process = context.Process(target=run)
    process.start()
    result = results.get()
    process.join()
    return result


def next_row(fd, i):
    return os.read(fd, SIZE)


@pytest.mark.parametrize(
    "run",
    [
        ours,
        lambda rows: load(Subset(ConcatDataset([mpdata.worker_safe(rows)]), [0, 1]), "fork"),
        lambda rows: load(
            Items({"a": mpdata.worker_safe(rows)}, lambda d, i: d["a"][i], 2), "fork"
        ),
        lambda rows: load(ConcatDataset([[], mpdata.worker_safe(rows), *[[]] * 999]), "fork"),
        lambda rows: [in_a_process(lambda: rows[0]) for _ in [mpdata.worker_safe(rows)] * 2],
    ],
    ids=["mpdata", "subset", "wrapper", "outside the sample", "no worker"],
)
def test_each_child_goes_on_from_the_parents_position_in_a_bare_descriptor(files, run):
    with open(files["bin"], "rb", buffering=0) as file:
        file.seek(3 * SIZE)
        assert run(Items(file.fileno(), next_row, 2)) == [EXPECTED[3]] * 2
        assert file.tell() == 3 * SIZE


def test_a_file_that_cannot_be_opened_again_fails_by_name_and_only_if_read(files, monkeypatch):
    def refuse(path, *args, real=os.open):
        if path != os.devnull and os.path.exists(path) and os.path.samefile(path, files["bin"]):
            raise PermissionError(13, "Permission denied")
        return real(path, *args)

    with open(files["bin"], "rb") as file:
        monkeypatch.setattr(os, "open", refuse)  # No mode of a file stops root.
        assert ours(range(2)) == [0, 1]
        with pytest.raises(OSError, match=r"could not open .*\.bin again \(Permission denied"):
            ours(Items(file.fileno(), next_row))


@pytest.fixture
def address():
    """A server that answers each byte with the port of the connection that sent it."""

    class Ports(socketserver.BaseRequestHandler):
        def handle(self):
            while self.request.recv(1):
                self.request.sendall(b"%05d" % self.client_address[1])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Ports) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address
        server.shutdown()


def ask(connection, i=0):
    connection.sendall(b"?")
    return int(connection.recv(5))


def test_a_client_that_cannot_reconnect_is_named_and_lazy_cures_it(address):
    with socket.create_connection(address) as connection:
        for run in ours, lambda dataset: load(mpdata.worker_safe(dataset), "fork"):
            with pytest.raises(
                OSError, match=rf"{address[1]} \(.*dataset\.value\).*mpdata\.lazy\("
            ):
                run(Items(connection, ask))
        with pytest.raises(ZeroDivisionError) as unrelated:
            ours(Items(None, lambda _, i: 1 / 0))
        assert "lazy" not in str(unrelated.value)
        assert ask(connection) == connection.getsockname()[1]
    client = mpdata.lazy(socket.create_connection, address)
    assert len({ask(client), *ours(Items(client, ask))}) == 3
    client.close()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a dead socket is not readable")
def test_a_client_that_checks_its_connection_gets_one_for_each_worker(address):
    def ask_anew(client, i):
        if select.select([client.connection], [], [], 0)[0]:  # HTTP pools notice a drop this way.
            client.connection = socket.create_connection(address)
        return ask(client.connection)

    with socket.create_connection(address) as connection:
        ports = ours(Items(types.SimpleNamespace(connection=connection), ask_anew, 4))
        assert ports[:2] == ports[2:] and len({ask(connection), *ports}) == 3


def test_one_worker_a_plain_dataset_and_other_children_keep_the_connection(address):
    with socket.create_connection(address) as connection:
        port, safe = ask(connection), mpdata.worker_safe(Items(connection, ask, 1))
        assert ours(safe, workers=1) == load(Items(connection, ask, 1), "fork") == [port]
        assert in_a_process(lambda: safe[0]) == port


def test_a_workers_own_child_keeps_the_workers_connection(address):
    def through_a_child(_, i):
        with socket.create_connection(address) as connection:
            if (pid := os.fork()) == 0:
                with contextlib.suppress(OSError):
                    os._exit(ask(connection) != connection.getsockname()[1])
                os._exit(1)
            return os.waitpid(pid, 0)[1]

    assert ours(Items(None, through_a_child, 2)) == [0, 0]


def test_a_default_timeout_leaves_the_parents_socket_blocking(address):
    with socket.create_connection(address) as connection:
        socket.setdefaulttimeout(30)
        try:
            assert ours(Items(None, lambda _, i: socket.getdefaulttimeout(), 2)) == [30, 30]
        finally:
            socket.setdefaulttimeout(None)
        assert os.get_blocking(connection.fileno())


@pytest.mark.parametrize("is_syslog", [False, True], ids=["socket", "syslog"])
def test_a_log_that_goes_over_tcp_loses_no_record(is_syslog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        if is_syslog:
            log = logging.handlers.SysLogHandler(server.getsockname(), socktype=socket.SOCK_STREAM)
        else:
            log = logging.handlers.SocketHandler(*server.getsockname())

        def write(_, i):
            log.emit(logging.makeLogRecord({"msg": f"item {i}.", "levelname": "INFO"}))

        with contextlib.closing(log):
            write(None, 4)
            ours(Items(None, write, 4))
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            received = stream.read()
    assert [i for i in range(5) if b"item %d." % i in received] == [0, 1, 2, 3, 4]


def test_managers_queues_logs_and_other_sockets_go_on_working(tmp_path):
    context = multiprocessing.get_context("fork")
    with (
        context.Manager() as local,
        SyncManager(("127.0.0.1", 0), ctx=context) as remote,
        contextlib.closing(logging.FileHandler(tmp_path / "log", "w")) as log,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        lists, queue = [local.list([-1]), remote.list([-1])], context.SimpleQueue()
        assert [len(one) for one in lists] == [1, 1]  # The parent has connected to both.
        near, far = socket.socketpair()

        def write(_, i):
            for one in lists:
                one.append(i)
            queue.put(i)
            near.sendall(bytes([i]))
            log.emit(logging.makeLogRecord({"msg": i}))
            return listener.getsockname()

        assert ours(Items(None, write, 4)) == [listener.getsockname()] * 4
        assert [sorted(one) for one in lists] == [[-1, 0, 1, 2, 3]] * 2
        assert sorted(queue.get() for _ in range(4)) == sorted(far.recv(4)) == [0, 1, 2, 3]
    assert sorted((tmp_path / "log").read_text().split()) == list("0123")


@pytest.mark.skipif(
    sys.platform != "linux", reason="gloo is held to loopback by Linux's name for it"
)
def test_workers_reach_the_stores_of_torch_distributed(monkeypatch):
    dist = torch.distributed
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def serve():
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        # Torch 2.4's libuv server cannot take a socket that listens already.
        options = {"master_listen_fd": listener.detach(), "use_libuv": torch.__version__ >= "2.10"}
        return dist.TCPStore("127.0.0.1", port, 1, True, **options)

    def rank():
        default, other = serve(), serve()
        dist.init_process_group("gloo", store=default, rank=0, world_size=1)
        other.set("key", "held")
        default.set("key", "default")
        hidden = types.ModuleType("hidden")  # No search looks into a module.
        hidden.store = default
        return ours(Items(other, lambda store, i: (store.get("key"), hidden.store.get("key")), 1))

    assert in_a_process(rank) == [(b"held", b"default")]


def test_lmdb_environments_beyond_the_first_search_are_opened_again(tmp_path):
    parts = []
    for n in range(40):
        with lmdb.open(str(tmp_path / str(n)), sync=False) as new, new.begin(write=True) as writer:
            writer.put(b"0", b"%d" % n)
        environment = lmdb.open(str(tmp_path / str(n)), readonly=True, max_readers=4)
        parts.append(Items(environment, lambda environment, i: read("lmdb", environment, 0), 8))
    expected = [b"%d" % n for n in range(40) for _ in range(8)]
    dataset = mpdata.worker_safe(ConcatDataset(parts))
    assert ours(dataset) == in_a_process(lambda: [dataset[i] for i in range(320)]) == expected


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda value: Items(value, None), lambda record: record.value),
        (lambda value: {"value": value}, lambda record: record["value"]),
        (lambda value: (value, 0), lambda record: record[0]),
    ],
    ids=["object", "dict", "tuple"],
)
def test_every_record_gets_the_new_lmdb_environment(files, wrap, unwrap):
    environment = open_plain("lmdb", files["lmdb"])
    records = [wrap(environment) for _ in range(200)]
    rows = Items(records, lambda records, i: read("lmdb", unwrap(records[i]), 2), 200)
    assert ours(rows) == [ROWS[2].tobytes()] * 200


def test_a_database_that_a_thread_is_inside_is_refused_only_where_it_is_read(files, monkeypatch):
    monkeypatch.setattr(held, "PATIENCE", 0.2)
    database = sqlite3.connect(files["sqlite"], check_same_thread=False)
    inside, done = threading.Event(), threading.Event()
    database.create_function("pause", 0, lambda: inside.set() or done.wait())
    dataset = mpdata.worker_safe(Items(database, lambda database, i: read("sqlite", database, i)))
    thread = threading.Thread(target=database.execute, args=["SELECT pause()"])
    thread.start()
    inside.wait()
    try:
        assert in_a_process(lambda: 1) == 1
        assert "Another thread was reading dataset.value" in in_a_process(lambda: dataset[0])
    finally:
        done.set()
        thread.join()
    assert ours(dataset) == EXPECTED


def test_a_decoder_with_threads_is_refused_by_name_and_lazy_cures_it(tmp_path):
    cv2, av, path = pytest.importorskip("cv2"), pytest.importorskip("av"), str(tmp_path / "a.mp4")
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"mp4v"), 10, (32, 32))
    for _ in range(8):
        writer.write(np.zeros((32, 32, 3), np.uint8))
    writer.release()

    def capture(path):
        return cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 2])

    def container(path):
        video = av.open(path)
        codec = video.streams.video[0].codec_context
        codec.thread_type, codec.thread_count = "FRAME", 2
        next(video.decode(video=0))
        return video

    for opener, step in [
        (capture, lambda video, i: video.grab()),
        (container, lambda video, i: video.seek(0) or next(video.decode(video=0)).width == 32),
    ]:
        with pytest.raises(mpdata.TransferError, match=r"dataset\.value decodes with.*lazy\("):
            ours(Items(opener(path), step, 2))
        assert ours(Items(mpdata.lazy(opener, path), step, 2)) == [True, True]
    counts = Items(capture(path), lambda video, i: video.get(cv2.CAP_PROP_FRAME_COUNT), 2)
    assert ours(counts) == [8, 8]


def test_pyav_converts_pixels_in_a_worker_after_the_parent_has():
    av = pytest.importorskip("av")

    def level(_, i):
        frame = av.VideoFrame.from_ndarray(np.full((96, 96, 3), 50 * i, np.uint8), "rgb24")
        return round(frame.reformat(format="yuv420p").to_ndarray(format="rgb24").mean() / 50)

    assert level(None, 1) == 1
    assert ours(Items(None, level, 4)) == [0, 1, 2, 3]


def test_ctrl_c_at_any_step_of_a_fork_is_raised_and_cuts_no_hook_short(tmp_path):
    source = """
        import ctypes, functools, os, signal, time
        from mpdata.process.fork.hooks import on_fork

        signal.signal(signal.SIGINT, signal.default_int_handler)
        press = functools.partial(getattr(ctypes.CDLL(None), "raise"), int(signal.SIGINT))
        steps = []

        def step(name):
            if name == moment:
                press()
            steps.append(name)

        on_fork(*(functools.partial(step, name) for name in ("before", "parent", "child")))
        for moment in ("before", "parent", "on entry"):
            if moment == "on entry":  # A hook in C leaves the signal to the next one in Python.
                os.register_at_fork(before=press)
            steps.clear()
            try:
                if os.fork() == 0:
                    is_restored = signal.getsignal(signal.SIGINT) is signal.default_int_handler
                    os._exit(steps != ["before", "child"] or not is_restored)
                for _ in range(1000):
                    time.sleep(0.01)
            except KeyboardInterrupt:
                print(*steps, os.wait()[1])
    """
    result = script(tmp_path, source)
    assert result.stdout.splitlines() == ["before parent 0"] * 3
    assert "KeyboardInterrupt" not in result.stderr
