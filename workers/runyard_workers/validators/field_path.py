"""Paths such as `output.items[0].price`."""

import re
from typing import Any

from runyard_shared.wire.plain import Path

ROOTS = ("output", "input", "lead")
MISSING: Any = object()

_PATH = re.compile(r"(?:[^.\[\]]+|\[[0-9]{1,9}\])(?:\.[^.\[\]]+|\[[0-9]{1,9}\])*")
_STEP = re.compile(r"\[([0-9]+)\]|([^.\[\]]+)")


def parse_path(text: str) -> Path:
    if not _PATH.fullmatch(text):
        raise ValueError("must be names joined by dots, with [n] for an index, like 'output.items[0].price'")
    return tuple(name or int(index) for index, name in _STEP.findall(text))


def find(path: Path, roots: dict[str, Any]) -> Any:
    """The value at `path`, or `MISSING`. A path that names no root is tried under each in turn."""
    for candidate in [path] if path[0] in ROOTS else [(root, *path) for root in ROOTS]:
        if (value := _follow(candidate, roots)) is not MISSING:
            return value
    return MISSING


def _follow(path: Path, value: Any) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step, MISSING)
        elif isinstance(value, list) and str(step).isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return MISSING
    return value
