import os
import sys

import pytest

from mpdata.process.shared import SharedFile


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in memory")
def test_a_file_is_in_memory_even_where_python_lacks_the_call(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda's builds
    file = SharedFile.create(100, prefer_memory=True)
    assert os.readlink(f"/proc/self/fd/{file.fd}").startswith("/memfd:")
    assert os.fstat(file.fd).st_size == 100 and not os.get_inheritable(file.fd)
