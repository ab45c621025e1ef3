"""The control messages that have reached a run."""

from collections.abc import Callable
from typing import Any

Listener = Callable[[dict[str, Any]], None]


class Mailbox:
    def __init__(self, taken: int = 0, on_take: Callable[[int], None] | None = None) -> None:
        self.unread: list[str] = []
        self.received = taken
        """How many steering messages the run has ever been given."""
        self._on_take = on_take
        self._listeners: list[Listener] = []

    def deliver(self, text: str) -> None:
        self.received += 1
        self.unread.append(text)
        self.announce({"type": "queue_message", "text": text})

    def announce(self, message: dict[str, Any]) -> None:
        for listener in tuple(self._listeners):
            listener(dict(message))

    def take(self) -> list[str]:
        taken, self.unread = self.unread, []
        if taken and self._on_take is not None:
            self._on_take(self.received)
        return taken

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        self._listeners.append(listener)

        def unsubscribe() -> None:
            if listener in self._listeners:
                self._listeners.remove(listener)

        return unsubscribe
