"""A race on one screen: panels side by side, or one line each where those do not fit."""

import math
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from runyard.cli.contestants import Contestant
from runyard.cli.wording import cost_cell, tokens_cell

_NARROWEST_PANEL = 26
# A panel's border and its line of state take three rows.
_FRAME_ROWS, _FRAME_COLUMNS = 3, 4
_LOWEST_PANEL, _HIGHEST_PANEL = 4, 13
# The line that names the race, and the cursor's.
_SPARE_ROWS = 2
_SHORTEST_EXCERPT = 10


class RaceBoard:
    """Never higher than the terminal, which cannot redraw what has scrolled away."""

    def __init__(self, contestants: Sequence[Contestant]) -> None:
        self._contestants = contestants
        self.footer: list[Text] = []

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, entries = options.max_width, len(self._contestants)
        footer = [line for text in self.footer for line in text.wrap(console, width)]
        height = max(2, console.height - _SPARE_ROWS - len(footer))
        rows = math.ceil(entries / max(1, width // _NARROWEST_PANEL))
        if height // rows >= _LOWEST_PANEL:
            columns = math.ceil(entries / rows)
            yield self._grid(console, columns, width // columns, min(_HIGHEST_PANEL, height // rows))
        else:
            yield from self._lines(width, height)
        yield from footer

    def _grid(self, console: Console, columns: int, width: int, height: int) -> Table:
        panels = [_panel(console, contestant, width, height) for contestant in self._contestants]
        grid = Table.grid(*(Column(width=width) for _ in range(columns)))
        for first in range(0, len(panels), columns):
            grid.add_row(*panels[first : first + columns])
        return grid

    def _lines(self, width: int, height: int) -> list[Text]:
        shown = list(self._contestants)
        if len(shown) > height:
            shown = sorted(shown, key=_interest)[: height - 1]
        longest_label = max(cell_len(contestant.label) for contestant in self._contestants)
        label_width = min(longest_label, width // 3)
        lines = [_line(contestant, label_width, width) for contestant in shown]
        if hidden := len(self._contestants) - len(shown):
            lines.append(Text(f"and {hidden} more", "dim"))
        return lines


def _interest(contestant: Contestant) -> tuple[bool, bool, bool]:
    """The winner first, then those that run, then the queued, then the killed."""
    result = contestant.result
    return not (result and result.ok), result is not None, contestant.is_queued


def _panel(console: Console, contestant: Contestant, width: int, height: int) -> RenderableType:
    inner, room = width - _FRAME_COLUMNS, height - _FRAME_ROWS
    tail: list[Text] = []
    for paragraph in reversed(contestant.paragraphs):
        if len(tail) < room:
            tail[:0] = (line for line in paragraph.wrap(console, inner) if line.plain.strip())
    state = contestant.state
    if contestant.result and state.cell_len > inner:
        state = Text(contestant.result.kill_reason, state.style)
    return Panel(
        Group(_fitted(state, inner), *tail[-room:]),
        title=Text(contestant.label, "bold"),
        title_align="left",
        subtitle=Text(_spending(contestant)),
        subtitle_align="right",
        border_style=contestant.state.style,
        width=width,
        height=height,
    )


def _line(contestant: Contestant, label_width: int, width: int) -> Text:
    line = Text.assemble(
        _fitted(Text(contestant.label, "bold"), label_width),
        "  ",
        _fitted(contestant.state, len("killed (attempts_exceeded)")),
        f"{_spending(contestant):>22}  ",
    )
    if contestant.paragraphs and (room := width - line.cell_len) >= _SHORTEST_EXCERPT:
        line.append(" ".join(contestant.paragraphs[-1].plain.split())[-room:], "dim")
    return _fitted(line, width)


def _spending(contestant: Contestant) -> str:
    """Blank until a call has ended, since the first one is not free while it streams."""
    if not contestant.tokens and contestant.result is None:
        return ""
    return f"{tokens_cell(contestant.tokens, contestant.estimated)} tok {cost_cell(contestant.cost_usd)}"


def _fitted(text: Text, width: int) -> Text:
    fitted = text.copy()
    fitted.truncate(width, overflow="crop", pad=True)
    return fitted
