"""One line of the doctor's report."""

from typing import Literal

from runyard_shared.wire.base import Maybe, WireModel


class Finding(WireModel):
    check: str
    level: Literal["ok", "warning", "problem"]
    message: str
    fix: Maybe[str] = None


def ok(check: str, message: str) -> Finding:
    return Finding(check=check, level="ok", message=message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, level="warning", message=message, fix=fix)


def problem(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, level="problem", message=message, fix=fix)
