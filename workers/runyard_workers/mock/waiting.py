"""Waiting across the boundary between a test's thread and the mock's event loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_EVENT_POLL_SECONDS = 0.005
# A predicate may also look at things that the mock knows nothing of.
_RECHECK_SECONDS = 0.05


class EventWaiter:
    """Lets coroutines await `threading.Event`s. One timer polls them all, however many wait."""

    def __init__(self) -> None:
        self._waiting: dict[threading.Event, set[asyncio.Future[None]]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self, event: threading.Event) -> None:
        if event.is_set():
            return
        future = asyncio.get_running_loop().create_future()
        futures = self._waiting.setdefault(event, set())
        futures.add(future)
        if self._timer is None:
            self._poll()
        try:
            await future
        finally:
            futures.remove(future)
            if not futures:
                del self._waiting[event]
            if not self._waiting and self._timer:
                self._timer.cancel()
                self._timer = None

    def _poll(self) -> None:
        for event in filter(threading.Event.is_set, self._waiting):
            for future in self._waiting[event]:
                if not future.done():
                    future.set_result(None)
        self._timer = asyncio.get_running_loop().call_later(_EVENT_POLL_SECONDS, self._poll)


class Changes:
    """Wakes the threads that wait on the mock's state. Nearly free while none does."""

    def __init__(self) -> None:
        self._watchers: list[threading.Event] = []

    def announce(self) -> None:
        for watcher in tuple(self._watchers):
            if not watcher.is_set():
                watcher.set()

    def wait_until(self, predicate: Callable[[], T], timeout: float) -> T:
        deadline = time.monotonic() + timeout
        watcher = threading.Event()
        self._watchers.append(watcher)
        try:
            while not (value := predicate()):
                remaining = deadline - time.monotonic()
                if remaining <= 0:
                    raise TimeoutError(f"The condition was still false after {timeout} s.")
                watcher.wait(min(remaining, _RECHECK_SECONDS))
                watcher.clear()
            return value
        finally:
            self._watchers.remove(watcher)
