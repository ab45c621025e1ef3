"""A supervised worker's end of the socket to its supervisor."""

import os
import signal
import socket
import threading
from contextlib import suppress
from typing import Self

LINK_VARIABLE = "_RUNYARD_SUPERVISOR_FD"
READY = b"\0"


class SupervisorLink:
    """It carries READY, or the reason why the worker cannot start. If it closes, the supervisor is dead."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        threading.Thread(target=self._stop_when_orphaned, name="runyard-link", daemon=True).start()

    @classmethod
    def inherited(cls) -> Self | None:
        # Removed, so that a worker which a tool starts does not take it for its own.
        descriptor = os.environ.pop(LINK_VARIABLE, None)
        return cls(int(descriptor)) if descriptor else None

    def report_ready(self) -> None:
        self._send(READY)

    def report_failure(self, reason: str) -> None:
        self._send(reason.encode(errors="replace").replace(READY, b""))

    def _send(self, data: bytes) -> None:
        with suppress(OSError):
            self._socket.sendall(data)

    def _stop_when_orphaned(self) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)
