"""A producer, Redis, a worker process and the real SDKs against the strict mock."""

import asyncio
import json
import threading

import pytest
from celery import Celery

from runyard import AsyncClient, LogBehind, RunEvent
from runyard_workers.mock import Reply, ToolUse
from tests.support.paths import ROOT
from tests.support.runs import (
    MODELS,
    STANDARD_APP,
    assert_whole_log,
    first,
    keys_without_expiry,
    spec,
    types,
    watched_text,
)
from tests.support.waiting import wait_until

WORKER_APP = STANDARD_APP


@pytest.fixture
def celery(fleet):
    with Celery(broker=fleet.url, set_as_current=False) as app:
        yield app


@pytest.mark.parametrize("provider", MODELS)
def test_a_run_survives_every_fault_and_passes_its_second_attempt(fleet, provider):
    fleet.mock.script = [
        Reply(status=429, retry_after=0.05),
        Reply(
            "Let me look.",
            thinking="Two at once.",
            tool_calls=[ToolUse("left", {"value": 1}), ToolUse("right", {"value": 2})],
        ),
        Reply("This will be lost", fault="error_in_stream", fault_after=2),
        Reply("So will this one", fault="cut", fault_after=2),
        Reply("Too short."),
        Reply("This answer is long enough to pass."),
    ]
    run_id = f"faults-{provider}"
    outcome = {
        "name": "answer",
        "maxAttempts": 3,
        "payoutAmount": 12.5,
        "successCriteria": [
            {"name": "long", "validator": "validateMessageLength", "params": {"minWords": 5}}
        ],
    }
    with fleet.redis.pubsub() as channel:
        channel.subscribe(f"runyard:events:{run_id}")
        assert channel.get_message(timeout=10)["type"] == "subscribe"
        run = fleet.yard.submit(spec(provider=provider, runId=run_id, outcome=outcome))
        events = list(run.events(timeout=30))
        published = [channel.get_message(timeout=10)["data"] for _ in events]

    assert published == fleet.redis.lrange(f"runyard:log:{run_id}", 0, -1)
    assert [RunEvent.model_validate_json(event) for event in published] == events
    assert_whole_log(events)
    assert watched_text(events) == ["Let me look.", "Too short.", "This answer is long enough to pass."]
    assert [kind for kind in types(events) if kind.startswith(("attempt", "retry"))] == [
        "attempt_started", "retrying", "retrying", "retrying", "attempt_failed", "attempt_started",
    ]  # fmt: skip
    result = run.result()
    assert result.to_wire() == events[-1].data
    assert (result.status, result.kill_reason, result.attempts, result.payout) == (
        "completed",
        "success",
        2,
        12.5,
    )
    assert [artifact.checks[0].passed for artifact in result.artifacts] == [False, True]
    assert fleet.mock.rejections == []
    assert fleet.mock.calls[2].tool_results == ['{"left":1}', '{"right":2}']
    assert "long:" in fleet.mock.calls[5].last_user_text
    assert result.usage.estimated
    assert result.usage.calls == fleet.mock.bill.calls == 5
    assert result.tokens_spent >= fleet.mock.bill.total_tokens
    assert [message.role for message in run.transcript()] == [
        "user", "assistant", "tool", "tool", "assistant", "user", "assistant",
    ]  # fmt: skip


def test_usage_and_cost_equal_the_providers_bill(fleet):
    result = fleet.yard.submit(spec()).result(30)
    bill = fleet.mock.bill
    assert (result.usage.input_tokens, result.usage.output_tokens) == (bill.input_tokens, bill.output_tokens)
    assert result.cost_usd == pytest.approx((bill.input_tokens * 2 + bill.output_tokens * 10) / 1e6)
    assert not result.usage.estimated


def test_an_unpriced_model_has_no_cost(fleet):
    run = fleet.yard.submit(spec(model="home-made"))
    assert run.result(30).ok
    assert "costUsd" not in list(run.events())[-1].data


def test_the_sample_runs_as_it_is(fleet):
    sample = json.loads((ROOT / "tests/fixtures/prepared-run.json").read_text())
    run = fleet.yard.submit(sample)
    assert run.result(30).ok
    assert run.spec().run_params == {"channel": "web", "thread": 9007199254740993, "tags": []}
    assert {event.session_key for event in run.events()} == {"agent:main:main"}


def test_structured_output_arrives_exactly(fleet):
    output = {"big": 2**70, "none": [], "empty": {}, "text": "é\u2028😀"}
    fleet.mock.script = [Reply("not JSON"), Reply(json.dumps(output))]
    result = fleet.yard.submit({"prompt": "Go", "agentId": "structured"}).result(30)
    assert (result.output, result.attempts) == (output, 2)


def test_a_registered_agent_is_selected_by_id(fleet):
    assert fleet.yard.submit({"prompt": "Hi", "agentId": "registered"}).result(30).agent_id == "registered"
    assert fleet.mock.calls[0].system == "You are registered."


def test_text_is_seen_while_the_call_is_still_open(fleet):
    rest = threading.Event()
    fleet.mock.script = [Reply("one two three", wait_for=rest, wait_after=1)]
    run = fleet.yard.submit(spec())
    assert first(run, "text_delta").data["text"].strip() == "one"
    assert run.status() == "running"
    with pytest.raises(TimeoutError):
        run.result(timeout=0.01)
    rest.set()
    assert run.result(30).text == "one two three"


def test_events_can_be_read_from_every_cursor(fleet):
    run = fleet.yard.submit(spec())
    events = list(run.events(timeout=30))
    for after in range(len(events) + 1):
        assert list(run.events(after=after)) == events[after:]
    with pytest.raises(LogBehind):
        list(run.events(after=len(events) + 1))


def test_the_time_limit_closes_a_stream_of_pings(fleet):
    fleet.mock.script = [Reply("so far so good", fault="pings", fault_after=2, delay=0.02)]
    result = fleet.yard.submit(spec(timeoutMs=1500)).result(30)
    assert (result.kill_reason, result.text.strip(), result.usage.estimated) == ("timeout", "so far", True)
    fleet.mock.wait_until(lambda: fleet.mock.calls[0].client_closed)


@pytest.mark.parametrize("ceiling", [{"costCeiling": 3000}, {"costCeilingUsd": 0.02}])
def test_a_greedy_run_stays_under_its_own_ceiling(fleet, ceiling):
    fleet.mock.script = lambda call: Reply(greedy=True)
    result = fleet.yard.submit(spec(agent=ceiling, outcome={"maxAttempts": 3})).result(30)
    assert (result.kill_reason, result.payout, len(fleet.mock.calls)) == ("cost_exceeded", 0, 1)
    assert result.text
    assert result.tokens_spent == fleet.mock.bill.total_tokens
    used = result.tokens_spent / 3000 if "costCeiling" in ceiling else result.cost_usd / 0.02
    assert 0.5 < used <= 1


def test_a_delayed_run_does_not_start_early(fleet):
    events = list(fleet.yard.submit(spec(delayMs=400)).events(timeout=30))
    assert events[1].type == "started"
    assert events[1].ts - events[0].ts >= 400


def test_a_run_on_a_queue_that_nobody_serves_expires(fleet):
    result = fleet.yard.submit(spec(queue="elsewhere", expiresInMs=300)).result(30)
    assert (result.kill_reason, result.attempts, fleet.mock.calls) == ("timeout", 0, [])


def test_as_completed_yields_in_the_order_of_ending(fleet):
    release = threading.Event()
    fleet.mock.script = lambda call: Reply("done", wait_for=release if call.prompt == "slow" else None)
    slow, quick = fleet.yard.submit_many([spec("slow"), spec("quick")])
    results = fleet.yard.as_completed([slow, quick], timeout=30)
    assert next(results).run_id == quick.id
    release.set()
    assert [result.run_id for result in results] == [slow.id]


@pytest.mark.real_redis
async def test_the_async_client_follows_many_runs_on_two_connections(fleet):
    release = threading.Event()
    fleet.mock.script = lambda call: Reply(f"re {call.prompt}", wait_for=release)

    async def text_of(run):
        return watched_text([event async for event in run.events(timeout=60)])

    before = len(fleet.redis.client_list())
    async with AsyncClient(fleet.url) as yard:
        runs = await yard.submit_many(spec(str(n)) for n in range(120))
        watchers = asyncio.gather(*map(text_of, runs))
        await asyncio.to_thread(fleet.mock.wait_until, lambda: fleet.mock.open_streams == 120)
        assert len(fleet.redis.client_list()) <= before + 2
        release.set()
        assert await watchers == [[f"re {n}"] for n in range(120)]
        assert len([result async for result in yard.as_completed(runs)]) == 120
        run = await yard.get(runs[0].id)
        assert (await run.status(), (await run.spec()).prompt, (await run.result()).ok) == (
            "completed",
            "0",
            True,
        )


def test_any_celery_app_can_submit(fleet, celery):
    good = celery.send_task(
        "runyard.submit",
        args=[spec(config={"__type__": "order", "__value__": 1})],
        queue="runyard",
        countdown=0.2,
    )
    bad = celery.send_task("runyard.submit", args=[{"promt": "typo"}], queue="runyard")
    wait_until(lambda: fleet.redis.exists(f"runyard:run:{good.id}", f"runyard:run:{bad.id}") == 2)
    assert fleet.yard.get(good.id).result(30).ok
    refused = fleet.yard.get(bad.id).result(30)
    assert (refused.kill_reason, refused.error_code) == ("error", "invalid_run")
    assert "Did you mean 'prompt'" in refused.error


def test_malformed_messages_are_dropped_and_the_worker_lives(fleet, celery):
    def envelope(body="[[],{},{}]", kind="application/json", **headers):
        properties = {
            "delivery_tag": str(headers),
            "delivery_info": {"exchange": "", "routing_key": "runyard"},
        }
        return json.dumps(
            {
                "body": body,
                "content-type": kind,
                "content-encoding": "utf-8",
                "headers": headers,
                "properties": properties,
            }
        )

    garbage = [
        b"\xff\x00", "not json", "[]", "{}", "null",
        envelope(), envelope(task="runyard.run"), envelope(task="runyard.run", id=7),
        envelope("{", task="runyard.run", id="a"), envelope("5", task="runyard.submit", id="b"),
        envelope(kind="application/x-python-serialize", task="runyard.run", id="c"),
        envelope('[["secret prompt"],{},{}]', task="other.task", id="d"),
    ]  # fmt: skip
    worker = fleet.workers[0]
    dropped = worker.log.count("Dropped")
    fleet.redis.lpush("runyard", *garbage)
    celery.send_task("runyard.run", task_id="no-such-run", queue="runyard")
    assert fleet.yard.submit(spec()).result(30).ok
    wait_until(lambda: worker.log.count("Dropped") == dropped + len(garbage))
    assert "secret prompt" not in worker.log


def test_a_stored_spec_is_checked_again_by_the_worker(fleet):
    run = fleet.yard.submit(spec(delayMs=500))
    fleet.redis.set(f"runyard:spec:{run.id}", '{"runId": "x"}')
    result = run.result(30)
    assert (result.error_code, fleet.mock.calls) == ("invalid_run", [])


def test_celery_sees_the_task_and_its_events(fleet, celery):
    release, seen = threading.Event(), []
    fleet.mock.script = [Reply("a private reply", wait_for=release)]
    with celery.connection() as connection:
        receiver = celery.events.Receiver(connection, handlers={"*": seen.append})
        capture = receiver.itercapture(timeout=30, wakeup=True)
        next(capture)
        run = fleet.yard.submit(spec("a private prompt"))
        inspect = celery.control.inspect(timeout=5, limit=1)
        wait_until(lambda: run.id in str(inspect.active()))
        release.set()
        while not any(event["type"] == "task-succeeded" for event in seen):
            next(capture)
    own = [event for event in seen if event.get("uuid") == run.id]
    assert [event["type"] for event in own] == [
        "task-sent",
        "task-received",
        "task-started",
        "task-succeeded",
    ]
    assert "private" not in str(seen)
    wait_until(lambda: run.id not in str(inspect.active()))


def test_every_key_of_the_ended_runs_expires(fleet):
    fleet.yard.submit(spec(labels={"team": "a"}, sessionId="kept")).result(30)
    assert keys_without_expiry(fleet.redis) == []
