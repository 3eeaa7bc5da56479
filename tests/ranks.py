"""Run a script on several ranks of this machine, over loopback."""

import json
import socket
import sys
import textwrap

import pytest
import torch

from tests.helpers import python

needs_torchrun = pytest.mark.skipif(
    sys.platform == "win32" or not torch.distributed.is_available(),
    reason="torchrun needs torch.distributed with libuv, which Windows builds lack",
)
# torchrun looks up this machine's name for its log records, which may ask a name server.
TORCHRUN = """
import socket, torch.distributed.run
socket.getfqdn = lambda name="": "localhost"
torch.set_num_threads(1)
torch.distributed.run.main()
"""


def torchrun(folder, source, *args, ranks=2, fresh=False):
    """What was printed, and what each rank wrote to ``<rank>.json``.

    On Linux, torchrun forks the ranks, unless each is to be a ``fresh`` interpreter.
    """
    (folder / "launch.py").write_text(TORCHRUN)
    (folder / "main.py").write_text(textwrap.dedent(source), encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    env = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    forked = [] if fresh or sys.platform != "linux" else ["--run-path", "--start-method", "fork"]
    command = ["launch.py", *place, *forked, "--nproc-per-node", ranks, "main.py", *args]
    result = python(*command, cwd=folder, env=env)
    return result, [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]
