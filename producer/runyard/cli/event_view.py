"""A run's events as a log for people: replies stream in, and everything else takes one line."""

from typing import Any, Self

from rich.text import Text

from runyard.cli.terminal import harmless, one_line, say, stdout
from runyard.cli.wording import result_summary
from runyard_shared.wire.events import RunEvent
from runyard_shared.wire.result import RunResult

_DETAIL_LENGTH = 200
_REASON_LENGTH = 600
_UNSHOWN = frozenset({("usage", "usage"), ("lifecycle", "has_replied")})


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
            case kind if kind not in _UNSHOWN:
                self._line(*_describe(event))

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


def _describe(event: RunEvent) -> tuple[str, str]:
    data = event.data
    match event.stream, event.type:
        case "tool", "tool_call":
            return f"> {_call(data)}", "cyan"
        case "tool", "tool_result":
            outcome, style = ("failed", "red") if data.get("isError") else ("done", "cyan")
            return _with_detail(f"< {one_line(data.get('name'))} {outcome}", data.get("output")), style
        case "tool", "approval_requested":
            return f"? {_call(data)} needs approval (call {one_line(data.get('id'))})", "yellow"
        case "lifecycle", "queued":
            return f"- run {one_line(event.run_id)} queued", "dim"
        case "lifecycle", "attempt_started":
            return f"- attempt {one_line(data.get('attempt'))}", "bold"
        case "lifecycle", "attempt_failed":
            return _failed_attempt(data), "red"
        case "lifecycle", "retrying":
            return _retry(data), "yellow"
        case "lifecycle", "warning" if "message" in data:
            return f"! warning: {one_line(data['message'], _REASON_LENGTH)}", "yellow"
        case "lifecycle", "waiting" | "compaction_failed" | "compaction_denied":
            return _with_detail(f"! {event.type.replace('_', ' ')}", _pairs(data)), "yellow"
        case "lifecycle" | "tool", _:
            return _with_detail(f"- {one_line(event.type.replace('_', ' '))}", _pairs(data)), "dim"
    name = event.stream if event.type == event.stream else f"{event.stream} {event.type}"
    return _with_detail(f"- {one_line(name)}", _pairs(data)), "dim"


def _call(data: dict[str, Any]) -> str:
    return f"{one_line(data.get('name'))}({one_line(data.get('arguments') or '', _DETAIL_LENGTH)})"


def _failed_attempt(data: dict[str, Any]) -> str:
    reasons = "; ".join(
        f"{check.get('name')}: {check.get('reason') or 'not passed'}"
        for check in data.get("checks") or ()
        if isinstance(check, dict) and not check.get("passed")
    )
    head = f"x attempt {one_line(data.get('attempt'))} failed, and its reply is dropped"
    return _with_detail(head, reasons, _REASON_LENGTH)


def _retry(data: dict[str, Any]) -> str:
    head = "! retrying"
    if isinstance(fallback := data.get("fallback"), dict):
        head += f" with {one_line(fallback.get('model'))} at {one_line(fallback.get('provider'))}"
    elif isinstance(delay := data.get("delayMs"), int | float):
        head += f" in {delay / 1000:.1f} s"
    return _with_detail(head, data.get("error"), _REASON_LENGTH)


def _pairs(data: dict[str, Any]) -> str:
    return ", ".join(f"{key}={one_line(value)}" for key, value in data.items() if value is not None)


def _with_detail(head: str, detail: object, limit: int = _DETAIL_LENGTH) -> str:
    return head if detail in (None, "") else f"{head}: {one_line(detail, limit)}"
