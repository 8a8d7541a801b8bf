"""Waiting for something that another thread or process does."""

import time


def wait_until(condition, timeout_seconds=20):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_seconds} s"
        time.sleep(0.01)
    return value
