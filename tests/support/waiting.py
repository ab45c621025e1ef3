"""Wait on a condition instead of sleeping."""

import time


def wait_until(predicate, timeout=30):
    """Return the first true value of `predicate()`, or fail the test."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"After {timeout} s, {predicate.__qualname__} still gives {value!r}.")
        time.sleep(0.01)
    return value
