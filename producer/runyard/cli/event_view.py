"""A run's events as a log for people: replies stream in, and everything else takes one line."""

from typing import Self

from rich.text import Text

from runyard.cli.event_wording import UNSHOWN, describe
from runyard.cli.terminal import harmless, say, stdout
from runyard.cli.wording import result_summary
from runyard_shared.wire.events import RunEvent
from runyard_shared.wire.result import RunResult


class EventView:
    """Only appends, so it reads the same in a terminal, a pipe and a log file."""

    def __init__(self) -> None:
        self._open_stream: str | None = None
        self._turn_has_text = False
        self._run_has_text = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_line()

    def show(self, event: RunEvent) -> None:
        text = str(event.data.get("text", ""))
        match event.stream, event.type:
            case "assistant", "text_delta":
                self._reply(text)
            case "assistant", "message":
                if not self._turn_has_text:
                    self._reply(text)
                self._turn_has_text = False
                self._end_line()
            case "assistant", "text_reset":
                if self._turn_has_text:
                    self._line("! the unfinished reply above is dropped", "yellow")
                self._turn_has_text = False
            case "reasoning", "reasoning_delta":
                self._flow("reasoning", text, "dim italic")
            case "final", _:
                self._finish(RunResult.model_validate(event.data))
            case kind if kind not in UNSHOWN:
                self._line(*describe(event))

    def _reply(self, text: str) -> None:
        if text:
            self._turn_has_text = self._run_has_text = True
            self._flow("assistant", text)

    def _flow(self, stream: str, text: str, style: str = "") -> None:
        if self._open_stream != stream:
            self._end_line()
        if shown := harmless(text):
            stdout.print(Text(shown, style), end="")
            self._open_stream = None if shown.endswith("\n") else stream

    def _end_line(self) -> None:
        if self._open_stream is not None:
            self._open_stream = None
            say()

    def _line(self, text: str, style: str) -> None:
        self._end_line()
        say(text, style)

    def _finish(self, result: RunResult) -> None:
        if not self._run_has_text:
            self._reply(result.text or "")
        self._end_line()
        stdout.print(result_summary(result))
