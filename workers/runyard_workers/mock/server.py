"""The mock provider as a server with a thread and an event loop of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, Self, TypeVar

import uvloop
from aiohttp import web

from runyard_shared.errors import InvalidArgument
from runyard_workers.mock.provider import Provider
from runyard_workers.mock.records import Bill, MockCall
from runyard_workers.mock.script import Player, Script
from runyard_workers.mock.state import State
from runyard_workers.mock.waiting import Changes

T = TypeVar("T")

_BACKLOG = 8192
_SHUTDOWN_SECONDS = 0.1


class MockServer:
    """A scripted provider on a loopback port.

    A script that is a function runs on the server's loop, so it must not block. With
    `keep_calls=False` only the bill is kept, and memory stays flat under long load.
    """

    def __init__(
        self,
        script: Script | None = None,
        port: int = 0,
        *,
        host: str = "127.0.0.1",
        context_window: int = 1_000_000,
        caching: bool = True,
        keep_calls: bool = True,
    ) -> None:
        self.host = host
        self.port = port
        self._changes = Changes()
        self._provider = Provider(Player(script), State(self._changes), keep_calls)
        self.context_window = context_window
        self.caching = caching
        self._initial = script, context_window, caching
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread, web.AppRunner] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> Self:
        if self._running:
            return self
        listener = self._listen()
        self.port = listener.getsockname()[1]
        loop = uvloop.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="runyard-mock", daemon=True)
        thread.start()
        self._running = loop, thread, _run_on(loop, self._serve(listener))
        return self

    def stop(self) -> None:
        """Cuts the streams that are still open. The records stay readable."""
        if not self._running:
            return
        (loop, thread, runner), self._running = self._running, None
        _run_on(loop, self._shut_down(runner))
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

    def reset(self) -> None:
        """Cut open streams, forget the records, bill and cache, and restore the constructor's settings."""
        if self._running:
            _run_on(self._running[0], self._reset_on_loop())
        else:
            self._reset()

    def wait_until(self, predicate: Callable[[], T], timeout: float = 30) -> T:
        """Block until `predicate()` is true, and return its value. Raises `TimeoutError`."""
        return self._changes.wait_until(predicate, timeout)

    @property
    def url(self) -> str:
        if not self.port:
            raise InvalidArgument("The mock server has no port yet: call start(), or use it in a with block.")
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point both SDKs at this server."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "mock-anthropic-key",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "mock-openai-key",
        }

    @property
    def script(self) -> Script | None:
        """Setting it starts every conversation at the first reply."""
        return self._provider.player.script

    @script.setter
    def script(self, script: Script | None) -> None:
        self._provider.player = Player(script)

    @property
    def context_window(self) -> int:
        return self._provider.context_window

    @context_window.setter
    def context_window(self, tokens: int) -> None:
        self._provider.context_window = tokens

    @property
    def caching(self) -> bool:
        return self._provider.caching

    @caching.setter
    def caching(self, enabled: bool) -> None:
        self._provider.caching = enabled

    @property
    def calls(self) -> list[MockCall]:
        """Every model request in order of arrival, refused ones included."""
        return self._provider.state.calls

    @property
    def counts(self) -> list[MockCall]:
        """Every request to a token counter."""
        return self._provider.state.counts

    @property
    def rejections(self) -> list[str]:
        """Why requests were found malformed or had no scripted reply. A correct client causes none."""
        return self._provider.state.rejections

    @property
    def bill(self) -> Bill:
        """A copy of the bill as it stands."""
        return replace(self._provider.state.bill)

    @property
    def open_streams(self) -> int:
        return len(self._provider.state.open_calls)

    @property
    def peak_open_streams(self) -> int:
        return self._provider.state.peak_open_calls

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family, backlog=_BACKLOG)
        except (OSError, OverflowError) as error:
            raise InvalidArgument(
                f"Cannot listen on {self.host}:{self.port}: {error}. Choose another host or port."
            ) from None

    async def _serve(self, listener: socket.socket) -> web.AppRunner:
        # Cancelling the handler is how a hang-up is noticed while nothing is being written.
        runner = web.AppRunner(
            self._provider.application(),
            handler_cancellation=True,
            access_log=None,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        return runner

    async def _shut_down(self, runner: web.AppRunner) -> None:
        self._provider.state.hang_up()
        await runner.cleanup()
        leftovers = asyncio.all_tasks() - {asyncio.current_task()}
        for task in leftovers:
            task.cancel()
        await asyncio.gather(*leftovers, return_exceptions=True)

    async def _reset_on_loop(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._provider.state.hang_up()
        self._provider.state = State(self._changes)
        self.script, self.context_window, self.caching = self._initial


def _run_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
