"""Waiting for a condition, which tests do in place of sleeping."""

import time


def until(condition, timeout=30.0, step=0.03):
    """Calls `condition` every `step` seconds until it returns a true value, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(step)
    return value
