"""`runyard budget`."""

import json
import re
import threading
from datetime import timedelta

import pytest

from runyard_workers.mock import Reply
from tests.support.commands import run_command
from tests.support.runs import first, spec


@pytest.fixture
def cli(fleet, tmp_path):
    return lambda line: run_command(*line.split(), cwd=tmp_path, env={"RUNYARD_REDIS_URL": fleet.url})


def test_set_keeps_what_is_omitted_and_none_removes_a_cap(cli, fleet):
    cli("budget set kept --tokens 200000 --usd 12.50 --period month --on-exhausted wait")
    printed = json.loads(cli("budget set kept --tokens none --json").stdout)
    assert printed == fleet.yard.budget("kept").to_wire()
    assert [printed[key] for key in ("tokens", "usd", "period", "onExhausted")] == [
        None,
        12.5,
        "month",
        "wait",
    ]
    assert "0% of $12.50" in cli("budget set kept --period none").stdout
    assert fleet.yard.budget("kept").period is None


def test_list_and_delete(cli, fleet):
    fleet.yard.set_budget("frozen", tokens=0)
    doomed = fleet.yard.set_budget("doomed", usd=1)
    assert json.loads(cli("budget list --json").stdout) == [each.to_wire() for each in fleet.yard.budgets()]
    assert re.search(r"budget doomed.*budget frozen.*\[#+\] 100% of 0", cli("budget list").stdout, re.DOTALL)
    assert json.loads(cli("budget delete doomed --json").stdout) == doomed.to_wire()
    again = cli("budget delete doomed")
    assert (again.returncode, "Unknown budget 'doomed'" in again.stderr) == (2, True)


def test_the_bar_shows_spent_held_and_free_without_colour(cli, fleet):
    go_on = threading.Event()
    fleet.yard.set_budget("busy", tokens=4000)
    fleet.mock.script = [Reply(deltas=3)]
    fleet.yard.submit(spec(budgets=["busy"], agent={"maxTokens": 100})).result(30)
    fleet.mock.script = [Reply("Hold on", wait_for=go_on, wait_after=1)]
    run = fleet.yard.submit(spec(budgets=["busy"], agent={"maxTokens": 2000}))
    first(run, "text_delta")
    shown, now = cli("budget show busy").stdout, fleet.yard.budget("busy")
    go_on.set()
    run.result(30)
    spent, held, free = map(len, re.search(r"\[(#+)(\++)(\.+)\]", shown).groups())
    assert (spent, spent + held + free) == (1, 40)
    assert held == pytest.approx(now.held_tokens / 100, abs=1.5)
    assert (
        f"# {now.spent_tokens} spent   + {now.held_tokens:,} held   . {now.remaining_tokens:,} free" in shown
    )


def test_at_selects_an_earlier_period(cli, fleet):
    earlier = fleet.yard.set_budget("monthly", usd=5, period="month").period_start - timedelta(days=3)
    expected = fleet.yard.budget("monthly", earlier).to_wire()
    for at in (f"{earlier:%Y-%m}", f"{earlier:%Y%m%d}", earlier.isoformat(), int(earlier.timestamp())):
        assert json.loads(cli(f"budget show monthly --at {at} --json").stdout) == expected


def test_a_top_up_resumes_a_parked_run_and_watch_says_so(cli, fleet):
    cli("budget set empty --tokens 1 --on-exhausted wait")
    run = fleet.yard.submit(spec(budgets=["empty"]))
    first(run, "waiting")
    cli("budget set empty --tokens 100000")
    watched = cli(f"watch {run.id}")
    assert watched.returncode == 0
    assert re.search(
        "! waiting until the budget empty is raised.*\n- resumed after waiting\n", watched.stdout
    )


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("set new", "needs a cap"),
        ("set strict --usd none", "needs a cap"),
        ("set strict --tokens 1.5", "whole number"),
        ("set strict --tokens -1", "tokens"),
        ("set strict --usd 1,5", "number of dollars"),
        ("set strict --usd nan", "finite"),
        ("set strict --period week", "month"),
        ("show strict --at yesterday", "ISO 8601"),
        ("show new", "no budget 'new'"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(cli, fleet, args, cause):
    fleet.yard.set_budget("strict", usd=5)
    before = fleet.yard.budgets()
    done = cli(f"budget {args}")
    assert (done.returncode, fleet.yard.budgets()) == (2, before)
    assert cause in done.stderr
