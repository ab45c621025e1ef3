"""Watching a race: a live board on a terminal and lines in a pipe, then the standings."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from rich.cells import cell_len, set_cell_size
from rich.live import Live
from rich.text import Text

from runyard import RaceHandle
from runyard.cli.contestants import Contestant, line_up
from runyard.cli.event_feed import EventFeed
from runyard.cli.follow import HINT_AFTER_SECONDS, queued_hint
from runyard.cli.race_board import RaceBoard
from runyard.cli.terminal import harmless, notice, one_line, print_table, say, stdout
from runyard.cli.wording import cost_cell, tokens_cell
from runyard_shared.wire.events import RunEvent
from runyard_shared.wire.result import RunResult

_FRAME_SECONDS = 0.08
_REASON_LENGTH = 600


def watch_race(
    race: RaceHandle,
    redis_url: str | None = None,
    *,
    on_frame: Callable[[list[RunEvent]], None] = lambda _: None,
    footer: Callable[[], Text] | None = None,
) -> RunResult | None:
    """Show the race until every contestant has ended, and return the winner's result."""
    contestants = line_up([run.spec() for run in race.runs], race.id)
    by_id = {contestant.spec.run_id: contestant for contestant in contestants}
    label_width = max(cell_len(contestant.label) for contestant in contestants)
    board, is_live = RaceBoard(contestants), stdout.is_interactive
    live = Live(board, console=stdout, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    hint_at, hinted = time.monotonic() + HINT_AFTER_SECONDS, False
    with EventFeed(list(by_id), redis_url) as feed, live if is_live else nullcontext():
        while not all(contestant.result for contestant in contestants):
            events = feed.take(_FRAME_SECONDS)
            for event in events:
                contestant = by_id[event.run_id]
                if (line := contestant.apply(event)) and not is_live:
                    stdout.print(Text.assemble(set_cell_size(contestant.label, label_width), "  ", line))
            hint = _hint(contestants) if time.monotonic() > hint_at else None
            if is_live:
                notes = [text for text in (footer and footer(), Text(hint or "", "yellow")) if text]
                if events or notes != board.footer:
                    board.footer = notes
                    live.refresh()
            elif hint and not hinted:
                hinted = True
                notice(hint, "yellow")
            on_frame(events)
            if events:
                time.sleep(_FRAME_SECONDS)
        board.footer = []
    return _print_standings([(each, each.result) for each in contestants if each.result])


def _hint(contestants: Sequence[Contestant]) -> str | None:
    queued = next((contestant for contestant in contestants if contestant.is_queued), None)
    return queued_hint(queued.spec, f"Contestant {queued.label}") if queued else None


def _print_standings(ended: Sequence[tuple[Contestant, RunResult]]) -> RunResult | None:
    results = [result for _, result in ended]
    winner = next((result for result in results if result.ok), None)
    say()
    if winner and winner.text:
        say("The winning reply:", "bold")
        # Past rich, which would turn tabs into spaces.
        print(harmless(winner.text).removesuffix("\n"), end="\n\n", flush=True)
    rows = [_row(Text(contestant.label), contestant.state, [result]) for contestant, result in ended]
    rows.append(_row(Text("total", "bold"), Text("" if winner else "no winner", "red"), results))
    print_table(rows, numbers=("tokens", "cost", "payout"))
    if any(result.usage.estimated for result in results):
        say("~ includes an estimate for a call that ended before its usage was reported", "dim")
    for contestant, result in ended:
        if reason := _why_it_lost(result):
            say(f"{contestant.label}: {one_line(reason, _REASON_LENGTH)}", "red")
    return winner


def _row(name: Text, outcome: Text, results: Sequence[RunResult]) -> dict[str, Text]:
    tokens = sum(result.tokens_spent for result in results)
    costs = [result.cost_usd for result in results if result.cost_usd is not None]
    return {
        "contestant": name,
        "outcome": outcome,
        "tokens": Text(tokens_cell(tokens, any(result.usage.estimated for result in results))),
        "cost": Text(cost_cell(sum(costs) if len(costs) == len(results) else None)),
        "payout": Text(f"{sum(result.payout for result in results):,}"),
    }


def _why_it_lost(result: RunResult) -> str | None:
    if result.kill_reason == "attempts_exceeded" and result.artifacts:
        failed = (check for check in result.artifacts[-1].checks if not check.passed)
        return "; ".join(f"{check.name}: {check.reason or 'not passed'}" for check in failed) or result.error
    return result.error
