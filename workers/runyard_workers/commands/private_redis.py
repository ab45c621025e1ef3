"""A throw-away Redis on loopback: a real server where one is installed, else fakeredis."""

import shutil
import socket
import sys
import tempfile
from pathlib import Path
from typing import Self

from runyard_shared.errors import InvalidArgument
from runyard_workers.commands.child_process import ChildFailed, ChildProcess

_HOST = "127.0.0.1"
_TRIES = 3


def find_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def claimable_port(port: int = 0) -> int | None:
    """`port` if it can be bound now, or any free port for 0."""
    with socket.socket() as probe:
        # On Linux this only overlooks closed connections. Elsewhere it would also overlook a live server.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform == "linux")
        try:
            probe.bind((_HOST, port))
        except OSError:
            return None
        return int(probe.getsockname()[1])


class PrivateRedis:
    """Serves inside a `with` block and keeps nothing.

    It takes `port` or fails. Without one it takes `preferred_port` if that is free, else any free port.
    """

    port: int
    process: ChildProcess

    def __init__(self, port: int | None = None, *, preferred_port: int = 0, fake: bool = False) -> None:
        self._required_port = port
        self._preferred_port = preferred_port
        self._server = None if fake else find_server()

    @property
    def is_real(self) -> bool:
        return self._server is not None

    @property
    def kind(self) -> str:
        return Path(self._server).name if self._server else "fakeredis"

    @property
    def description(self) -> str:
        if self.is_real:
            return f"a private {self.kind}"
        return "fakeredis, since neither redis-server nor valkey-server is on PATH"

    @property
    def url(self) -> str:
        return self.database_url(0)

    def database_url(self, database: int) -> str:
        return f"redis://{_HOST}:{self.port}/{database}"

    def __enter__(self) -> Self:
        # Another process can take a port between the probe and the server's own bind.
        for _ in range(_TRIES - 1):
            try:
                return self._start()
            except ChildFailed:
                continue
        return self._start()

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self._directory.cleanup()

    def _start(self) -> Self:
        self.port = self._choose_port()
        self._directory = tempfile.TemporaryDirectory(prefix="runyard-redis-")
        try:
            self.process = ChildProcess(self.kind, self._command(), ready="Ready to accept connections")
        except OSError as error:
            self._directory.cleanup()
            raise ChildFailed(f"{self._server or self.kind} cannot be started: {error.strerror}.") from None
        try:
            self.process.wait_ready(timeout=30)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _choose_port(self) -> int:
        if self._required_port is not None:
            port = claimable_port(self._required_port)
        else:
            port = claimable_port(self._preferred_port) or claimable_port()
        if port is None:
            raise InvalidArgument(
                f"Port {self._required_port or 0} of {_HOST} is taken or not allowed. "
                "Give another --port, or leave it out to get a free one."
            )
        return port

    def _command(self) -> list[str]:
        if self._server is None:
            # Run by path, it starts without importing the worker package.
            return [sys.executable, "-P", str(Path(__file__).with_name("fake_redis.py")), str(self.port)]
        options = {"bind": _HOST, "port": str(self.port), "dir": self._directory.name, "save": ""}
        return [self._server, *(word for name, value in options.items() for word in (f"--{name}", value))]
