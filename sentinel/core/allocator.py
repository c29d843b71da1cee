"""Keeps a daemon's memory small by tuning Python's garbage collector and glibc's allocator."""

import gc
import os
from collections.abc import Callable
from functools import cache

_M_ARENA_MAX = -8


@cache
def _glibc_function(function: str) -> Callable[..., object]:
    import ctypes

    return getattr(ctypes.CDLL(None), function, lambda *_: None)


def keep_heap_small() -> None:
    """Limit the heap's growth, at some cost in speed. Call it before any thread starts."""
    # The entry point raises the threshold for short commands. A daemon must collect sooner.
    gc.set_threshold(2000)
    # By default glibc makes up to eight heaps a core, and each grows to its own peak.
    if "MALLOC_ARENA_MAX" not in os.environ:
        _glibc_function("mallopt")(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    """Give free heap pages back to the system. By itself glibc returns only the top of a heap."""
    _glibc_function("malloc_trim")(0)
