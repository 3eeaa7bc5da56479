"""What Windows has in place of a process group: processes that end together."""

import ctypes
import struct
import sys
import time

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = ctypes.c_void_p
# The information classes, and their structures with the one field that is used. Torch is 64-bit.
ACCOUNTING, ACTIVE_PROCESSES = 1, struct.Struct("40xI4x")
LIMITS, LIMIT_FLAGS = 9, struct.Struct("16xI124x")
KILL_ON_JOB_CLOSE = 0x2000


class WindowsJob:
    """A process and all that it starts from now on. They also end when this process does."""

    def __init__(self, process_handle: int) -> None:
        self.handle = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
        flags = LIMIT_FLAGS.pack(KILL_ON_JOB_CLOSE)
        _kernel.SetInformationJobObject(self.handle, LIMITS, flags, len(flags))
        # Where this is refused, the caller still ends that one process, and torch's workers follow.
        _kernel.AssignProcessToJobObject(self.handle, ctypes.c_void_p(process_handle))

    def end(self) -> None:
        """End them, and wait until they have let go of their files."""
        _kernel.TerminateJobObject(self.handle, 1)
        counts = ctypes.create_string_buffer(ACTIVE_PROCESSES.size)
        for _ in range(500):
            _kernel.QueryInformationJobObject(self.handle, ACCOUNTING, counts, len(counts), None)
            if ACTIVE_PROCESSES.unpack(counts.raw) == (0,):
                break
            time.sleep(0.01)
        _kernel.CloseHandle(self.handle)
