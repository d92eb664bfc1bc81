"""Python's garbage collector and the C allocator, in the processes that are nightmill's own."""

import atexit
import ctypes
import gc
import os
import platform

from nightmill.lib.core.threads import usable_cpus

M_ARENA_MAX = -8


def collect_seldom() -> None:
    """The libraries build a million lasting objects as they load. By default it searches them many times over."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def share_freed_memory() -> None:
    """By default glibc gives each thread a heap of its own, and what one frees no other can use."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        heaps = max(usable_cpus() // 2, 1)
        os.environ["MALLOC_ARENA_MAX"] = str(heaps)  # For the runs that `up` starts.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, heaps)
