"""Cancels and races."""

import asyncio
import threading

import pytest
from celery import Celery

from runyard import (
    AsyncClient,
    InvalidArgument,
    InvalidRun,
    RaceNotFound,
    RunConflict,
    RunNotFound,
    WrongState,
)
from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import MODELS, STANDARD_APP, assert_whole_log, first, keys_without_expiry, spec
from tests.support.waiting import wait_until

WORKER_APP = STANDARD_APP
WORKER_COUNT = 2
NEVER = threading.Event()
NEEDS_YES = {
    "payoutAmount": 10,
    "successCriteria": [{"validator": "validateContains", "params": {"all": ["yes"]}}],
}


@pytest.fixture
def celery(fleet):
    with Celery(broker=fleet.url, set_as_current=False) as app:
        yield app


def streaming(fleet, **fields):
    fleet.mock.script = lambda call: Reply("held open", wait_for=NEVER, wait_after=1)
    run = fleet.yard.submit(spec(**fields))
    first(run, "text_delta")
    return run


def test_a_cancel_with_no_worker_up_is_durable(yard, mock, start_worker):
    run = yard.submit(spec())
    run.cancel()
    assert run.result(0).kill_reason == "user_abort"
    start_worker()
    assert yard.submit(spec("after it")).result(30).ok
    assert [call.prompt for call in mock.calls] == ["after it"]


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize("deltas", [0, 20])
def test_a_cancel_closes_the_socket_and_keeps_the_text(fleet, provider, deltas):
    budget = f"{provider} {deltas}"
    fleet.yard.set_budget(budget, tokens=100_000)
    fleet.mock.script = [Reply("word " * 40, wait_for=NEVER, wait_after=deltas)]
    run = fleet.yard.submit(spec(provider=provider, budgets=[budget]))
    fleet.mock.wait_until(lambda: fleet.mock.open_streams == 1)
    seen = ""
    events = run.events(timeout=30)
    while len(seen.split()) < deltas:
        seen += next(events).data.get("text", "")
    run.send({"type": "cancel", "reason": "restart"})
    result = run.result(30)
    fleet.mock.wait_until(lambda: fleet.mock.calls[0].client_closed)
    assert (result.kill_reason, result.text, result.usage.estimated) == ("restart", seen or None, True)
    budget = fleet.yard.budget(budget)
    assert (budget.held_tokens, budget.spent_tokens) == (0, result.tokens_spent)
    assert result.tokens_spent >= fleet.mock.bill.total_tokens
    run.cancel()
    assert run.result() == result
    assert_whole_log(list(run.events()))


def test_a_cancel_interrupts_a_backoff(fleet):
    fleet.mock.script = [Reply(status=529, retry_after=600)]
    run = fleet.yard.submit(spec())
    first(run, "retrying")
    run.cancel()
    assert (run.result(30).kill_reason, run.result().tokens_spent) == ("user_abort", 0)


def test_a_cancel_interrupts_an_async_tool_and_abandons_a_thread(fleet):
    fleet.mock.script = [Reply("Working.", tool_calls=[ToolUse("charge"), ToolUse("stuck_in_a_thread")])]
    run = fleet.yard.submit(spec())
    wait_until(lambda: fleet.redis.exists(f"test:charge:{run.id}", f"test:stuck:{run.id}") == 2)
    run.cancel()
    assert (run.result(30).kill_reason, run.result().text) == ("user_abort", "Working.")
    assert fleet.redis.get(f"test:cancelled:{run.id}") == b"user_abort"
    assert ["outcome is unknown" in message.content for message in run.transcript()[2:]] == [True, True]


@pytest.mark.real_redis
def test_a_cancel_whose_hint_is_lost_still_arrives(fleet):
    run = streaming(fleet)
    key = f"runyard:run:{run.id}"
    owner, token = fleet.redis.hmget(key, "owner", "token")
    # All that a cancel writes, without its message.
    fleet.redis.pipeline().hset(key, "cancel", "user_abort").hset(
        b"runyard:owned:" + owner, run.id, token + b"!"
    ).execute()
    fleet.mock.wait_until(lambda: fleet.mock.calls[0].client_closed, timeout=10)
    assert run.result(30).kill_reason == "user_abort"


@pytest.mark.parametrize("terminate", [False, True])
def test_a_celery_revoke_cancels_running_and_queued_runs_and_spares_a_namesake(fleet, celery, terminate):
    running = streaming(fleet, runId=f"revoked {terminate}")
    queued = fleet.yard.submit(spec(queue="nobody"))
    celery.control.revoke([running.id, queued.id], terminate=terminate, reply=True, limit=2, timeout=10)
    assert [run.result(30).kill_reason for run in (running, queued)] == ["user_abort"] * 2
    running.delete()
    fleet.mock.script = None
    assert fleet.yard.submit(spec(runId=running.id)).result(30).ok


def test_a_revoke_that_overtakes_its_submit_task_holds(fleet, celery):
    celery.control.revoke("early")
    wait_until(lambda: fleet.redis.exists("runyard:revoked:early"))
    celery.send_task("runyard.submit", args=[spec()], queue="runyard", task_id="early")
    wait_until(lambda: fleet.redis.exists("runyard:run:early"))
    assert (fleet.yard.get("early").result(30).kill_reason, fleet.mock.calls) == ("user_abort", [])


def test_cancel_many_takes_exactly_the_labelled_runs(fleet):
    spared = streaming(fleet, labels={"tenant": "b"})
    doomed = fleet.yard.submit_many(spec(labels={"tenant": "a"}, delayMs=n % 2 * 600_000) for n in range(130))
    assert fleet.yard.cancel_many(labels={"tenant": "a"}) == 130
    assert {result.kill_reason for result in fleet.yard.as_completed(doomed, 30)} == {"user_abort"}
    assert spared.status() == "running"
    with pytest.raises(InvalidArgument):
        fleet.yard.cancel_many(labels={})
    with pytest.raises(InvalidArgument, match="user_abort"):
        spared.cancel("success")
    spared.cancel()


def test_retry_and_delete(fleet):
    run = streaming(fleet, labels={"test": "retry"})
    for refused in (run.retry, run.delete):
        with pytest.raises(WrongState):
            refused()
    run.cancel()
    run.result(30)
    fleet.mock.script = None
    again = run.retry()
    assert again.result(30).ok
    assert (again.spec().session_id, len(fleet.mock.calls[-1].messages)) == (again.id, 1)
    run.delete()
    assert fleet.redis.keys(f"*{run.id}*") == []
    assert [found.run_id for found in fleet.yard.runs(labels={"test": "retry"}).items] == [again.id]
    with pytest.raises(RunNotFound):
        run.cancel()


def test_the_winner_is_paid_and_the_losers_die_in_mid_stream_and_are_charged(fleet):
    go = threading.Event()
    fleet.mock.script = lambda call: Reply(
        "oh yes", wait_for=go if call.prompt == "quick" else NEVER, wait_after=1
    )
    specs = [spec(prompt, outcome=NEEDS_YES) for prompt in ("slow", "quick", "slower")]
    race = fleet.yard.race([*specs, spec("late", delayMs=600_000)], race_id="won")
    for run in race.runs[:3]:
        first(run, "text_delta")
    go.set()
    result = fleet.yard.get_race("won").result(30)
    assert result.winner == result.results[1]
    assert [(r.kill_reason, r.payout) for r in result.results] == [
        ("competitor_won", 0), ("success", 10), ("competitor_won", 0), ("competitor_won", 0),
    ]  # fmt: skip
    assert [r.tokens_spent > 0 for r in result.results] == [True, True, True, False]
    fleet.mock.wait_until(lambda: sum(call.client_closed for call in fleet.mock.calls) == 2)


@pytest.mark.real_redis
def test_contestants_that_finish_together_have_exactly_one_winner(fleet):
    go = threading.Event()
    fleet.mock.script = lambda call: Reply("yes", wait_for=go)
    races = [fleet.yard.race([spec(outcome=NEEDS_YES)] * 3) for _ in range(200)]
    fleet.mock.wait_until(lambda: fleet.mock.open_streams == 600, timeout=60)
    go.set()
    for race in races:
        outcomes = sorted((r.kill_reason, r.payout) for r in race.result(60).results)
        assert outcomes == [("competitor_won", 0), ("competitor_won", 0), ("success", 10)]


def test_with_no_winner_each_result_says_why_and_the_cap_is_for_all(fleet):
    fleet.mock.script = lambda call: Reply("no") if call.prompt == "wrong" else Reply(greedy=True)
    agent = {"toolAccess": [], "maxTokens": 500}
    greedy = spec(agent=agent, outcome=NEEDS_YES | {"maxAttempts": 99}, delayMs=300)
    race = fleet.yard.race([spec("wrong", agent=agent, outcome=NEEDS_YES), greedy, greedy], tokens=6000)
    result = race.result(60)
    assert result.winner is None
    assert [r.kill_reason for r in result.results] == ["attempts_exceeded", "cost_exceeded", "cost_exceeded"]
    assert 3000 < fleet.mock.bill.total_tokens <= 6000


async def test_a_race_is_idempotent_can_be_cancelled_and_keeps_its_runs(fleet):
    specs = [spec(queue="nobody")] * 100
    async with AsyncClient(fleet.url) as yard:
        race = await yard.race(specs, race_id="twice")
        assert [run.id for run in (await yard.race(specs, race_id="twice")).runs] == [
            run.id for run in race.runs
        ]
        with pytest.raises(RunConflict):
            await yard.race(specs, race_id="twice", tokens=5)
        await race.runs[0].cancel()
        assert fleet.redis.pttl(f"runyard:log:{race.runs[0].id}") == -1
        with pytest.raises(WrongState):
            await race.runs[0].delete()
        await race.cancel()
        assert {result.kill_reason for result in (await race.result(30)).results} == {"user_abort"}
        await asyncio.to_thread(wait_until, lambda: fleet.redis.pttl(f"runyard:log:{race.runs[-1].id}") > 0)
        for run in race.runs[1:]:
            await run.delete()
        assert len((await (await yard.get_race("twice")).result(30)).results) == 1
        await race.runs[0].delete()
        with pytest.raises(RaceNotFound):
            await yard.get_race("twice")


@pytest.mark.parametrize("specs", [[], [spec(runId="same")] * 2, [spec(sessionId="one")] * 2, [spec(), {}]])
def test_a_bad_race_leaves_nothing(yard, redis, specs):
    with pytest.raises(InvalidRun):
        yard.race(specs)
    assert redis.keys() == []


def test_every_key_of_the_ended_runs_and_races_expires(fleet):
    wait_until(lambda: keys_without_expiry(fleet.redis) == [])
