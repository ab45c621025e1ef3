"""Hands a run's events to the hook, which can neither fail the run nor change them."""

import logging

from runyard_shared.wire.events import RunEvent
from runyard_workers.hook import Hook

log = logging.getLogger("runyard.observers")


class Observers:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    @property
    def want_events(self) -> bool:
        """False for most workers, which then spend nothing on reading their own events back."""
        return getattr(self._hook.on_event, "__func__", None) is not Hook.on_event

    def notify(self, event: RunEvent) -> None:
        try:
            self._hook.on_event(event)
        except (Exception, SystemExit):
            log.exception("on_event failed for %r of run %r.", event.type, event.run_id)
