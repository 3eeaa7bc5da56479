"""Runs scripts in forks of an interpreter that has imported torch, which saves seconds each.

A script is ``__main__`` of a process of its own, imports mpdata for itself, and exits as usual.
The workers that it spawns are new interpreters.
"""

import contextlib
import functools
import gc
import json
import multiprocessing.process
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import types


def run(args, cwd, env, timeout):
    """``subprocess.run`` of ``python SCRIPT ...`` or ``python -m MODULE ...``, capturing text."""
    _, line = _server(env["PYTHONPATH"])
    request = json.dumps([args, os.path.abspath(cwd or "."), env]).encode()
    with tempfile.TemporaryFile("a+b") as out, tempfile.TemporaryFile("a+b") as err:
        line.settimeout(timeout)
        socket.send_fds(line, [request], [out.fileno(), err.fileno()])
        pid = int(line.recv(32))
        try:
            status = int(line.recv(32))
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            line.recv(32)
            raise
        out.seek(0), err.seek(0)
        printed = (file.read().decode(errors="replace") for file in (out, err))
        return subprocess.CompletedProcess(args, status, *printed)


@functools.cache
def _server(path):
    """The server ends when this process closes its end of the line."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        program = f"import tests.warm; tests.warm.serve({theirs.fileno()})"
        process = subprocess.Popen(
            [sys.executable, "-c", program],
            env={**os.environ, "PYTHONPATH": path, "PYTHONUTF8": "1"},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    return process, ours


def serve(descriptor):
    import numpy.random
    import torch._dynamo  # Every optimizer imports it.

    gc.collect()
    gc.freeze()  # A script's collections, and its exit, would visit all of torch.
    with socket.socket(fileno=descriptor) as line:
        while True:
            request, streams, *_ = socket.recv_fds(line, 2**18, 2)
            if not request:
                os._exit(0)
            if not (pid := os.fork()):
                break
            line.send(b"%d" % pid)
            for stream in streams:
                os.close(stream)
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    numpy.random.seed(), torch.seed()
    _become(*json.loads(request))


def _become(args, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    multiprocessing.process.ORIGINAL_DIR, tempfile.tempdir = cwd, None
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    if args[0] == "-m":
        sys.argv[:], sys.path[0] = args[1:], cwd
        runpy._run_module_as_main(args[1])
        return
    path = main.__file__ = os.path.abspath(args[0])
    sys.argv[:], sys.path[0] = args, os.path.dirname(path)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    exec(code, vars(main))
