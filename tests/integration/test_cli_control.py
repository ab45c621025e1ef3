"""`cancel` and `steer`, and how `watch` tells of them."""

import json
import threading

import pytest

from runyard_workers.mock import Reply
from tests.support.commands import run_command
from tests.support.runs import first, spec


@pytest.fixture
def cli(fleet, tmp_path):
    return lambda *args: run_command(*args, cwd=tmp_path, env={"RUNYARD_REDIS_URL": fleet.url})


def unserved(**fields):
    return spec(queue="unserved", **fields)


def test_cancel_closes_a_live_stream_and_keeps_its_text(cli, fleet):
    fleet.mock.script = [Reply("So far so good", fault="silent", fault_after=2)]
    run = fleet.yard.submit(spec())
    first(run, "text_delta")
    done = cli("cancel", run.id, "--reason", "restart")
    assert (done.returncode, done.stdout.startswith(f"{run.id}: ")) == (0, True)
    result = run.result(30)
    assert (result.kill_reason, result.text.split()) == ("restart", ["So", "far"])
    fleet.mock.wait_until(lambda: fleet.mock.calls[0].client_closed)


def test_an_unknown_id_exits_2_and_the_others_are_still_cancelled(cli, fleet):
    ended, queued = fleet.yard.submit_many([spec(), unserved()])
    ended.result(30)
    done = cli("cancel", "mistyped", ended.id, queued.id, queued.id)
    assert done.returncode == 2
    assert "mistyped" in done.stderr
    assert done.stdout.splitlines() == [
        f"{ended.id}: had already ended, completed",
        f"{queued.id}: killed (user_abort)",
    ]


def test_cancel_by_label_takes_only_runs_with_every_label(cli, fleet):
    both, one = fleet.yard.submit_many([unserved(labels={"a": "1", "b": "2"}), unserved(labels={"a": "1"})])
    assert json.loads(cli("cancel", "--label", "a=1", "--label", "b=2", "--json").stdout) == {"cancelled": 1}
    assert (both.status(), one.status()) == ("killed", "queued")


def test_cancel_by_race_counts_only_what_was_live(cli, fleet):
    race = fleet.yard.race([unserved(), unserved(), unserved()])
    race.runs[0].cancel()
    printed = json.loads(cli("cancel", "--race", race.id, "--reason", "superseded", "--json").stdout)
    assert printed == {"cancelled": 2, "runs": [run.summary().to_wire() for run in race.runs]}
    assert [run.kill_reason for run in race.result(30).results] == ["user_abort", "superseded", "superseded"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("cancel", "exactly one way"),
        ("cancel spared --label a=1", "exactly one way"),
        ("cancel spared --reason bored", "user_abort"),
        ("cancel --race nowhere", "no race 'nowhere'"),
        ("steer nowhere hello", "nowhere"),
    ],
)
def test_bad_input_is_explained_and_stops_nothing(cli, fleet, args, cause):
    run = fleet.yard.submit(unserved(runId="spared"))
    done = cli(*args.split())
    assert (done.returncode, run.status()) == (2, "queued")
    assert cause in done.stderr


def test_steering_reaches_the_model_and_is_refused_once_the_run_has_ended(cli, fleet):
    go_on = threading.Event()
    fleet.mock.script = [Reply("Hello there", wait_for=go_on, wait_after=1), Reply("Bonjour")]
    run = fleet.yard.submit(spec())
    first(run, "text_delta")
    assert cli("steer", run.id, "In French, please").returncode == 0
    go_on.set()
    assert "Hello there\n- steered: In French, please\nBonjour\n" in cli("watch", run.id).stdout
    assert fleet.mock.calls[1].last_user_text == "In French, please"
    late = cli("steer", run.id, "And German")
    assert (late.returncode, "has ended" in late.stderr) == (2, True)
