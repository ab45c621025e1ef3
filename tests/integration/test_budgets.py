"""Shared budgets and provider limits, on two worker processes."""

import threading

import pytest

from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import STANDARD_APP, first, keys_without_expiry, spec
from tests.support.store import end_period
from tests.support.waiting import wait_until

WORKER_APP = STANDARD_APP
WORKER_COUNT = 2
SONNET = "claude-sonnet-5-5"


def finish(fleet, specs):
    return list(fleet.yard.as_completed(fleet.yard.submit_many(specs), timeout=100))


def bill_in_usd(mock, usd_in=2, usd_out=10):
    bill = mock.bill
    assert bill.cached_tokens == bill.cache_write_tokens == 0
    return (bill.input_tokens * usd_in + bill.output_tokens * usd_out) / 1e6


@pytest.mark.real_redis
@pytest.mark.parametrize("cap", [{"tokens": 200_000}, {"usd": 2}])
def test_greedy_runs_use_a_budget_up_and_no_more(fleet, cap):
    name = f"greedy {cap}"
    fleet.yard.set_budget(name, **cap)
    fleet.mock.caching = False
    fleet.mock.script = lambda call: Reply(greedy=True, deltas=20)
    agent, outcome = {"maxTokens": 1000, "toolAccess": []}, {"maxAttempts": 50}
    results = finish(
        fleet, (spec(f"Go {n}", agent=agent, outcome=outcome, budgets=[name]) for n in range(300))
    )
    budget = fleet.yard.budget(name)
    assert {(result.kill_reason, result.exhausted_cap) for result in results} == {
        ("cost_exceeded", f"budget:{name}")
    }
    assert (
        budget.spent_tokens == fleet.mock.bill.total_tokens == sum(result.tokens_spent for result in results)
    )
    assert (budget.held_tokens, budget.held_usd) == (0, 0)
    if "usd" in cap:
        assert budget.spent_usd == pytest.approx(bill_in_usd(fleet.mock), abs=1e-9)
    assert 95 <= budget.percent_used <= 100


@pytest.mark.parametrize(("words", "usd_in", "usd_out"), [(10, 0.1, 0.5), (90_000, 0.5, 2.5)])
def test_fifty_runs_on_a_budget_that_fits_five_also_in_a_dearer_tier(fleet, words, usd_in, usd_out):
    fleet.mock.caching = False
    fleet.mock.script = lambda call: Reply(greedy=True, deltas=5)
    cap = 5.5 * (words * 1.25 * usd_in + 2000 * usd_out) / 1e6
    fleet.yard.set_budget(f"tier {words}", usd=cap)
    agent = {"maxTokens": 2000, "toolAccess": []}
    finish(
        fleet, [spec("word " * words, model="claude-haiku-5-5", agent=agent, budgets=[f"tier {words}"])] * 50
    )
    assert fleet.mock.bill.calls >= 4
    assert bill_in_usd(fleet.mock, usd_in, usd_out) <= cap


def test_runs_that_may_use_much_and_use_little_all_complete(fleet):
    fleet.yard.set_budget("roomy", tokens=100_000)
    fleet.mock.script = lambda call: Reply(deltas=150, delay=0.001)
    results = finish(fleet, [spec(agent={"maxTokens": 32_000}, budgets=["roomy"])] * 20)
    assert all(result.ok for result in results)
    assert {call.max_tokens for call in fleet.mock.calls} == {32_000}
    assert fleet.mock.peak_open_streams <= 3


@pytest.mark.parametrize("usage", ["omit", "zero"])
def test_a_budget_is_charged_an_estimate_for_missing_usage_and_keeps_a_reported_zero(fleet, usage):
    fleet.yard.set_budget(usage, tokens=100_000)
    fleet.mock.script = [Reply("some words", usage=usage)]
    result = fleet.yard.submit(spec(budgets=[usage])).result(30)
    budget = fleet.yard.budget(usage)
    assert (budget.spent_tokens, budget.held_tokens) == (result.tokens_spent, 0)
    assert (
        result.usage.estimated == (result.tokens_spent >= fleet.mock.bill.total_tokens) == (usage == "omit")
    )


def test_a_waiter_parks_is_not_timed_and_goes_on(fleet):
    release = threading.Event()
    fleet.yard.set_budget("one at a time", tokens=10_000)
    fleet.mock.script = lambda call: Reply("ok", wait_for=release)
    ahead = fleet.yard.submit(spec(budgets=["one at a time"]))
    fleet.mock.wait_until(lambda: fleet.mock.open_streams == 1)
    behind, cancelled = fleet.yard.submit_many([spec(budgets=["one at a time"], timeoutMs=900)] * 2)
    assert first(behind, "waiting").data == {
        "reason": "budget",
        "budget": "one at a time",
        "exhausted": False,
    }
    first(cancelled, "waiting")
    cancelled.cancel()
    assert (behind.status(), cancelled.status()) == ("waiting", "killed")
    release.set()
    assert ahead.result(30).ok
    assert behind.result(30).ok
    assert len(fleet.mock.calls) == 2


def test_every_call_is_charged_to_all_the_budgets(fleet):
    fleet.yard.set_budget("left", tokens=30_000)
    fleet.yard.set_budget("right", tokens=30_000)
    results = finish(
        fleet,
        [
            spec(budgets=names, agent={"toolAccess": []})
            for names in (["left", "right"], ["right", "left"]) * 15
        ],
    )
    assert all(result.ok for result in results)
    assert [fleet.yard.budget(name).spent_tokens for name in ("left", "right")] == [
        fleet.mock.bill.total_tokens
    ] * 2


@pytest.mark.parametrize("relief", ["top-up", "renewal"])
def test_an_exhausted_budget_that_waits_parks_its_runs_until_relief(fleet, relief):
    fleet.yard.set_budget(relief, tokens=2000, period="month", on_exhausted="wait")
    fleet.mock.script = lambda call: Reply(greedy=True) if len(fleet.mock.calls) == 1 else Reply("Short.")
    if relief == "renewal":
        fleet.yard.submit(spec(agent={"maxTokens": 590, "toolAccess": []}, budgets=[relief])).result(30)
        fleet.yard.set_budget(relief, tokens=600)
    run = fleet.yard.submit(spec(agent={"toolAccess": []}, budgets=[relief]))
    assert first(run, "waiting").data["exhausted"]
    assert len(fleet.mock.calls) == 1
    if relief == "top-up":
        fleet.yard.set_budget(relief, tokens=20_000)
    else:
        end_period(fleet.redis, relief)
        assert fleet.redis.zadd("runyard:due", {f"renew\n{relief}": 0}, xx=True, ch=True) == 1
    assert (run.result(30).text, run.result().attempts) == ("Short.", 1)


@pytest.mark.parametrize(("change", "reason"), [("lowered", "cost_exceeded"), ("deleted", "error")])
def test_a_lowered_or_deleted_budget_stops_its_runs_before_their_next_call(fleet, change, reason):
    fleet.yard.set_budget(change, tokens=100_000)
    fleet.mock.script = [Reply(tool_calls=[ToolUse("charge")]), Reply("never")]
    run = fleet.yard.submit(spec(budgets=[change]))
    first(run, "tool_call")
    fleet.yard.set_budget(change, tokens=1) if change == "lowered" else fleet.yard.delete_budget(change)
    fleet.redis.set(f"test:open:{run.id}", 1)
    assert (run.result(30).kill_reason, len(fleet.mock.calls)) == (reason, 1)
    assert repr(change) in run.result().error


@pytest.mark.real_redis
@pytest.mark.parametrize(
    ("setting", "symptom"), [("maxmemory", "out of memory"), ("min-replicas-to-write", "NOREPLICAS")]
)
def test_if_redis_takes_no_hold_no_call_is_made(fleet, setting, symptom):
    fleet.mock.script = [Reply(tool_calls=[ToolUse("charge")]), Reply("later")]
    run = fleet.yard.submit(spec())
    wait_until(lambda: fleet.redis.exists(f"test:charge:{run.id}"))
    try:
        with fleet.redis.pipeline() as together:
            together.set(f"test:open:{run.id}", 1).config_set(setting, 1).execute()
        wait_until(lambda: any(symptom in worker.log for worker in fleet.workers))
        assert len(fleet.mock.calls) == 1
    finally:
        fleet.redis.config_set(setting, 0)
    assert run.result(30).text == "later"
    assert fleet.redis.llen(f"test:charge:{run.id}") == 1


def test_concurrent_calls_are_limited_across_workers(fleet):
    fleet.mock.script = lambda call: Reply("a b c d e", delay=0.01)
    assert all(result.ok for result in finish(fleet, [spec(provider="narrow", model=SONNET)] * 30))
    assert fleet.mock.peak_open_streams == 3


def test_requests_beyond_a_minutes_limit_wait_without_a_slot(fleet):
    runs = fleet.yard.submit_many([spec(provider="slow", model=SONNET, labels={"test": "slow"})] * 7)
    wait_until(lambda: sorted(run.status() for run in runs) == ["completed"] * 4 + ["waiting"] * 3)
    assert len(fleet.mock.calls) == 4
    assert fleet.yard.cancel_many(labels={"test": "slow"}) == 3


def test_a_429_slows_every_worker_on_that_profile_and_no_other(fleet):
    fleet.mock.script = lambda call: (
        Reply(status=429, retry_after=1.5) if len(fleet.mock.calls) == 1 else Reply("ok")
    )
    limited = fleet.yard.submit(spec(provider="touchy", model=SONNET))
    first(limited, "retrying")
    assert fleet.yard.submit(spec("elsewhere")).result(30).ok
    assert all(result.ok for result in finish(fleet, [spec(provider="touchy", model=SONNET)] * 10))
    refused, *rest = fleet.mock.calls
    assert all(call.started_at >= refused.started_at + 1.5 for call in rest if call.prompt != "elsewhere")
    assert limited.result(30).ok
    assert rest[0].prompt == "elsewhere"


def test_a_long_retry_after_parks_the_run_and_spares_other_models(fleet):
    fleet.mock.script = lambda call: (
        Reply(status=429, retry_after=900) if call.model == "busy" else Reply("ok")
    )
    limited = fleet.yard.submit(spec(provider="touchy", model="busy"))
    assert first(limited, "waiting").data == {"reason": "rate_limit", "provider": "touchy"}
    assert fleet.yard.submit(spec(provider="touchy", model=SONNET)).result(30).ok
    [pause] = fleet.redis.keys("runyard:cooldown:*:busy")
    assert 0 < fleet.redis.ttl(pause) <= 60
    fleet.mock.script = None
    fleet.redis.delete(pause)
    assert fleet.redis.zadd("runyard:due", {f"wake\n{limited.id}": 0}, xx=True, ch=True) == 1
    assert limited.result(30).ok


def test_customers_keys_have_their_own_limits_and_are_never_stored(fleet):
    release = threading.Event()
    fleet.mock.script = lambda call: (
        Reply(status=401, error_message=f"Bad key {call.api_key}")
        if "refused" in call.api_key
        else Reply("ok", wait_for=release)
    )
    customers = ("one", "two", "refused", "broken")
    runs = fleet.yard.submit_many(
        spec(provider="theirs", model=SONNET, labels={"customer": c}) for c in customers
    )
    fleet.mock.wait_until(lambda: fleet.mock.open_streams == 2)
    release.set()
    assert [run.result(30).error_code for run in runs] == [None, None, "authentication", "missing_api_key"]
    assert {call.api_key for call in fleet.mock.calls} == {f"sk-customer-{c}" for c in customers[:3]}
    readers = {b"hash": "HGETALL", b"string": "GET", b"set": "SMEMBERS", b"list": "LRANGE", b"zset": "ZRANGE"}
    stored = [
        (
            key,
            fleet.redis.execute_command(readers[kind], key, *((0, -1) if kind in (b"list", b"zset") else ())),
        )
        for key in fleet.redis.scan_iter(count=1000)
        if (kind := fleet.redis.type(key)) in readers
    ]
    everything = f"{stored} {[worker.log for worker in fleet.workers]}"
    assert not any(
        secret in everything for secret in ("sk-customer", "sk-leaked", fleet.mock.env["ANTHROPIC_API_KEY"])
    )


def test_no_hold_line_or_permit_is_left(fleet):
    assert all(budget.held_tokens == 0 for budget in fleet.yard.budgets())
    wait_until(lambda: keys_without_expiry(fleet.redis) == [])
