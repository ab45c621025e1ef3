"""Ctrl-C and SIGTERM for commands that own child processes."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Stop(BaseException):
    pass


class StopSignals:
    """A signal leaves the `with` block, but only from inside `interruptible()`.

    Elsewhere it is remembered, so it cannot fall between starting a child and arranging its
    clean-up, or cut the clean-up short.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._interruptible = False

    def __enter__(self) -> Self:
        # Under nohup, a hang-up stays ignored.
        ignored = signal.SIGHUP if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else None
        self._previous = {each: signal.signal(each, self._receive) for each in _SIGNALS if each != ignored}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        # The process is about to end. A late signal must not turn a clean stop into a traceback.
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_IGN if self.received else handler)
        return kind is _Stop

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._interruptible = True
        try:
            if self.received:
                raise _Stop
            yield
        finally:
            self._interruptible = False

    def _receive(self, number: int, _frame: object) -> None:
        self.received.append(number)
        if self._interruptible:
            self._interruptible = False
            raise _Stop
