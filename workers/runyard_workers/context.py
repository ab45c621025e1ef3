"""What a tool, a validator or a backend knows of its run."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from runyard_shared.errors import InvalidArgument
from runyard_shared.wire.plain import NotPlain, to_plain
from runyard_shared.wire.spec import PreparedRun
from runyard_workers.protocols import Host

ControlHandler = Callable[[dict[str, Any]], Awaitable[None] | None]


class Services(Protocol):
    """What a context needs from whatever drives its run."""

    def on_message(self, handler: ControlHandler) -> Callable[[], None]:
        """Call `handler` with each control message, in its wire form. Returns the way to stop."""


@dataclass(frozen=True, slots=True)
class Control:
    on_message: Callable[[ControlHandler], Callable[[], None]]


class RunContext:
    def __init__(self, run: PreparedRun, host: Host, services: Services, idempotency_key: str) -> None:
        self.run = run
        self.signal = host.signal
        self.idempotency_key = idempotency_key
        """The same for one tool call however often it is repeated, and for no other call."""
        self.control = Control(services.on_message)
        self._host = host

    async def emit(self, stream: str, data: Mapping[str, Any]) -> None:
        """Publish an event on a stream of your own. Its type is `data["type"]`, else the stream's name."""
        if not isinstance(stream, str) or not stream or stream == "final":
            raise InvalidArgument("stream must be a name other than 'final', such as 'progress'.")
        if not isinstance(data, Mapping):
            raise InvalidArgument("An event's data must be a dict.")
        try:
            plain = to_plain({"stream": stream, "data": data})["data"]
        except NotPlain as error:
            raise InvalidArgument(f"The event's {error}") from None
        kind = plain.get("type")
        self._host.journal.emit(stream, kind if isinstance(kind, str) else stream, plain)
        await self._host.journal.commit()
