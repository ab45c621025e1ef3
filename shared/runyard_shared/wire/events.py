"""What a run publishes while it lives."""

from typing import Any

from runyard_shared.wire.base import Maybe, WireModel


class RunEvent(WireModel):
    run_id: str
    seq: int
    """Counts from 1 without gaps."""
    ts: int
    """Milliseconds since the epoch, by Redis's clock."""
    stream: str
    type: str
    data: dict[str, Any]
    session_key: Maybe[str] = None

    @property
    def is_final(self) -> bool:
        return self.stream == "final"
