"""Runtime settings for moirekit's own processes. A host's process is never changed."""

import ctypes
import os
import sys

_M_MMAP_THRESHOLD = -3  # From glibc's malloc.h.
_MMAP_THRESHOLD_BYTES = 8_000_000


def configure_torch_environment() -> None:
    """Set the environment variables that the user has not set. Call this before importing torch."""
    # By default, idle OpenMP threads spin on cores that a decoder, an encoder or another program needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # On Linux, large tensors then use huge pages, which avoids most page faults and heap fragmentation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def limit_heap_fragmentation() -> None:
    """Make glibc return large freed blocks to the system, for the rest of the process.

    By default, blocks of up to 32 MB stay on its heap, and add 500 MB to the peak of a 48 MP image. Page faults then
    add about 5% to the time, so call this only for a very large image.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
