"""What a `RunContext` can do, for one run."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from typing import Any

from runyard_shared.wire.spec import PreparedRun
from runyard_workers.context import ControlHandler, RunContext
from runyard_workers.protocols import Host
from runyard_workers.tools.user_code import in_background

log = logging.getLogger("runyard.hooks")


class RunServices:
    def __init__(self, run: PreparedRun, host: Host) -> None:
        self._run = run
        self._host = host

    def context(self, step: str) -> RunContext:
        """`step` names a place in the run that is the same after a resume."""
        key = hashlib.sha256(f"{self._run.run_id}\n{self._host.tag}\n{step}".encode()).hexdigest()[:32]
        return RunContext(self._run, self._host, self, key)

    def on_message(self, handler: ControlHandler) -> Callable[[], None]:
        def deliver(message: dict[str, Any]) -> None:
            try:
                if inspect.iscoroutine(pending := handler(message)):
                    in_background(pending)
            except (Exception, SystemExit):
                log.exception("A message handler of run %r failed.", self._run.run_id)

        return self._host.inbox.subscribe(deliver)
