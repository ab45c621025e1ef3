"""Whether the current code was called by a gate or an observer."""

from contextvars import ContextVar

from runyard_shared.errors import ReentrantOperation

current_hook: ContextVar[str | None] = ContextVar("runyard_current_hook", default=None)


def refuse_inside_hook(operation: str) -> None:
    if hook := current_hook.get():
        raise ReentrantOperation(
            f"{operation} cannot be started from inside {hook}, which it could trigger again. "
            "Do it from a tool, or from outside the worker."
        )
