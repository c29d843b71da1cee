"""Keeps a daemon from holding on to memory that it once needed. Only glibc needs the help."""

import gc
import os
from collections.abc import Callable
from functools import cache

_M_ARENA_MAX = -8


@cache
def _from_glibc(function: str) -> Callable[..., object]:
    import ctypes

    return getattr(ctypes.CDLL(None), function, lambda *_: None)


def keep_heap_small() -> None:
    """Call it before any thread starts. A master does without, since it gives up speed."""
    # At the threshold that suits a short command, garbage would lie about for minutes.
    gc.set_threshold(2000)
    # glibc gives threads heaps of their own, up to eight a core, and each grows to its own peak.
    if "MALLOC_ARENA_MAX" not in os.environ:
        _from_glibc("mallopt")(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    """By itself, glibc gives back only the top of a heap, so one small block pins all below it."""
    _from_glibc("malloc_trim")(0)
