"""Output. Text from models and users is never markup, and can never drive the terminal."""

import json
import re
import sys
from collections.abc import Collection

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# C0 and C1 controls except tab and newline, the direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")
# What `json.dumps` leaves raw although terminals obey it or readers split lines at it.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202d\u202e\ud800-\udfff]")
_UNLIMITED_WIDTH = 10_000


class _Console(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def on_broken_pipe(self) -> None:
        # Rich would exit with 1, which here means a killed run.
        raise BrokenPipeError


stdout = _Console()
stderr = _Console(stderr=True)


def harmless(text: str) -> str:
    """`text` without carriage returns, and with other control characters spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def one_line(value: object, limit: int | None = None) -> str:
    """Harmless text for a cell or a log line. Anything but a string is shown as JSON."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = harmless(" ".join(text.split()))
    return text if limit is None or len(text) <= limit else f"{text[: limit - 3]}..."


def say(text: str = "", style: str = "") -> None:
    stdout.print(Text(harmless(text), style))


def notice(text: str, style: str = "dim") -> None:
    """For people only, so it stays out of a pipe."""
    stderr.print(Text(harmless(text), style))


def print_table(rows: list[dict[str, Text]], numbers: Collection[str]) -> None:
    columns = (Column(name, justify="right" if name in numbers else "left") for name in rows[0])
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row.values())
    # An id that is cut or folded to fit the terminal cannot be copied.
    unlimited = stdout.options.update_width(_UNLIMITED_WIDTH)
    table.width = stdout.measure(table, options=unlimited).maximum
    stdout.print(table)


def print_json(value: object, indent: int | None = None) -> None:
    text = json.dumps(value, indent=indent, ensure_ascii=stdout.encoding != "utf-8")
    sys.stdout.write(_UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")
    sys.stdout.flush()
