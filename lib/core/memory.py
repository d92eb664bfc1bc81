"""Handing freed memory back to the system, since one process runs all flows of a night in turn."""

import ctypes
import platform

import pyarrow as pa


def release_memory() -> None:
    """Arrow's allocator and glibc's each keep what was freed for their own later use, where the other cannot get it."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
