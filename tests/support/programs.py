"""Programs from system packages, which a machine may lack."""

import shutil

import pytest

from support import selection


def require(*programs):
    """Skips the test unless all these programs are installed."""
    assert not selection.is_running_fast_test, "mark this test `external`: it needs a program"
    for name in programs:
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")


def program(name):
    """Returns the program's path, or skips the test."""
    require(name)
    return shutil.which(name)
