"""Sessions, lanes and steering, on two worker processes."""

import json
import tempfile
import threading
from pathlib import Path

import pytest

from runyard import InvalidArgument, RunEnded, SessionBusy, WrongState
from runyard_shared.store import leases
from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import MODELS, STANDARD_APP, first, keys_without_expiry, spec, types
from tests.support.waiting import wait_until

_root = tempfile.TemporaryDirectory()
WORKER_APP = STANDARD_APP
WORKER_COUNT = 2
WORKER_ENV = {"RUNYARD_WORKSPACE_ROOT": _root.name}
NEVER = threading.Event()


def said(call):
    return "\n".join(message.text for message in call.messages)


def test_runs_of_one_session_go_in_order_across_agents_and_providers(fleet):
    def script(call):
        if call.messages[-1].role == "tool":
            return Reply(f"answer {call.last_user_text}.", thinking="Now I know.")
        return Reply(thinking="Let me see.", tool_calls=[ToolUse("echo", {"text": "x"})])

    fleet.mock.script = script
    providers = [*MODELS, "anthropic"]
    runs = fleet.yard.submit_many(
        spec(f"q{n}", providers[n % 4], agent={"prompt": f"Agent {n // 7}"}, sessionId="chat")
        for n in range(20)
    )
    assert [result.run_id for result in fleet.yard.as_completed(runs, 60) if result.ok] == [
        run.id for run in runs
    ]
    assert [call.last_user_text for call in fleet.mock.calls] == [f"q{n // 2}" for n in range(40)]
    for n, call in enumerate(fleet.mock.calls[::2]):
        assert all(f"answer q{earlier}." in said(call) for earlier in range(n))
    assert (fleet.mock.rejections, fleet.mock.peak_open_streams, len(runs[0].transcript())) == ([], 1, 80)
    assert 29 * 86400 < fleet.redis.ttl("runyard:transcript:chat") <= 30 * 86400


def test_history_starts_only_an_empty_session_and_a_session_can_be_deleted(fleet):
    fleet.mock.script = lambda call: Reply("ok")
    history = [{"role": "user", "content": "Earlier"}, {"role": "assistant", "content": "Indeed"}]
    for _ in range(2):
        fleet.yard.submit(spec("Now", history=history, sessionId="log")).result(30)
    assert said(fleet.mock.calls[1]).split() == ["Earlier", "Indeed", "Now", "ok", "Now"]
    waiting = fleet.yard.submit(spec(sessionId="log", delayMs=600_000))
    with pytest.raises(SessionBusy):
        fleet.yard.delete_session("log")
    waiting.cancel()
    assert (fleet.yard.delete_session("log"), fleet.yard.delete_session("log"), waiting.transcript()) == (
        True,
        False,
        [],
    )


def test_a_run_can_be_continued_by_its_id(fleet):
    fleet.mock.script = lambda call: Reply("ok")
    opening = fleet.yard.submit(spec("one"))
    fleet.yard.submit(spec("two", sessionId=opening.id)).result(30)
    opening.delete()
    assert fleet.yard.submit(spec("three", sessionId=opening.id)).result(30).ok
    assert said(fleet.mock.calls[2]).split() == ["one", "ok", "two", "ok", "three"]


def test_a_long_lane_takes_no_slots_and_can_be_rejected_or_superseded(fleet):
    fleet.mock.script = lambda call: (
        Reply("cut short", wait_for=NEVER, wait_after=1) if call.last_user_text == "old" else Reply("ok")
    )
    head, *rest = fleet.yard.submit_many([spec("old", sessionId="busy")] * 150)
    first(head, "text_delta")
    assert sum(fleet.redis.hlen(key) for key in fleet.redis.keys("runyard:owned:*")) == 1
    with pytest.raises(SessionBusy):
        fleet.yard.submit(spec(sessionId="busy", onBusy="reject", runId="rejected"))
    assert not fleet.redis.keys("*rejected*")
    assert fleet.yard.submit(spec("new", sessionId="busy", onBusy="supersede")).result(30).ok
    assert {result.kill_reason for result in fleet.yard.as_completed([head, *rest], 0)} == {"superseded"}
    assert [said(call).split() for call in fleet.mock.calls] == [["old"], ["old", "cut", "new"]]


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize("action", ["cancel", "steer"])
@pytest.mark.parametrize("moment", ["before", "between", "after"])
def test_every_call_has_one_adjacent_result_whenever_a_run_is_interrupted(fleet, provider, action, moment):
    go, session = threading.Event(), f"{provider} {action} {moment}"
    tools = [ToolUse("charge"), ToolUse("echo", {"text": "quick"})]
    fleet.mock.script = lambda call: {
        1: Reply("Looking now.", tool_calls=tools, wait_for=go if moment == "before" else None, wait_after=1),
        2: Reply("Found it.", wait_for=go if moment == "after" else None, wait_after=1),
    }.get(len(fleet.mock.calls), Reply("Done."))
    run = fleet.yard.submit(spec(provider=provider, sessionId=session))
    first(run, "text_delta" if moment == "before" else "tool_result")
    if moment == "after":
        fleet.redis.set(f"test:open:{run.id}", 1)
        fleet.mock.wait_until(lambda: len(fleet.mock.calls) == 2)
    if action == "cancel":
        run.cancel()
        run.result(30)
    else:
        run.steer("Also this.")
    go.set()
    fleet.redis.set(f"test:open:{run.id}", 1)
    assert run.result(30).ok == (action == "steer")
    fleet.mock.script = lambda call: Reply("Again.")
    assert fleet.yard.submit(spec("Go on", provider, sessionId=session)).result(30).ok
    assert fleet.mock.rejections == []
    assert said(fleet.mock.calls[-1]).count("Also this.") == (action == "steer")
    assert ("charge done" in said(fleet.mock.calls[-1])) == (action == "steer" or moment == "after")


def test_steering_is_taken_once_in_order_also_while_queued_and_at_the_very_end(fleet):
    go = threading.Event()
    fleet.mock.script = lambda call: Reply(f"reply{call.turn}", wait_for=go)
    run = fleet.yard.submit(spec("start", delayMs=300, agent={"maxTurns": 1}))
    run.steer("a")
    run.send({"type": "queue_message", "text": "b"})
    fleet.mock.wait_until(lambda: fleet.mock.open_streams == 1)
    run.steer("c")
    go.set()
    result = run.result(30)
    assert (result.text, result.attempts, len(result.artifacts)) == ("reply1", 1, 1)
    assert said(fleet.mock.calls[-1]).split() == ["start", "a", "b", "reply0", "c"]
    assert [event.data["text"] for event in run.events() if event.type == "steered"] == ["a", "b", "c"]
    with pytest.raises(RunEnded):
        run.steer("too late")


def test_no_accepted_message_is_dropped_in_the_race_with_the_end(fleet):
    fleet.mock.script = lambda call: Reply("ok")
    for n in range(30):
        run, accepted = fleet.yard.submit(spec()), []
        try:
            first(run, "usage" if n % 2 else "started")
            for text in ("x", "y"):
                run.steer(text)
                accepted.append(text)
        except RunEnded:
            pass
        assert run.result(30).unread_messages is None
        assert [message.content for message in run.transcript() if message.role == "user"] == [
            "Hello",
            *accepted,
        ]
        assert run.transcript()[-1].role == "assistant"


def test_steering_that_a_kill_overtook_is_returned_and_a_policy_can_refuse_it(fleet):
    run = fleet.yard.submit(spec(queue="nobody"))
    run.steer('é "quoted"\n')
    with pytest.raises(InvalidArgument):
        run.steer(" ")
    run.cancel()
    assert run.result(0).unread_messages == ['é "quoted"\n']
    closed = fleet.yard.submit(spec(queue="nobody", deliveryPolicy={"bridgeReplyOperation": False}))
    with pytest.raises(WrongState, match="bridgeReplyOperation"):
        closed.steer("hello")
    closed.cancel()


def test_a_tool_can_listen_to_control_messages(fleet):
    fleet.mock.script = [Reply(tool_calls=[ToolUse("listen")]), Reply("ok")]
    run = fleet.yard.submit(spec())
    first(run, "listening")
    run.steer("psst")
    assert run.result(30).ok
    assert json.loads(fleet.mock.calls[1].tool_results[0]) == {"type": "queue_message", "text": "psst"}
    assert fleet.mock.calls[1].last_user_text == "psst"


def test_compact_on_request_lasts_for_the_session_and_hides_nothing_from_the_transcript(fleet):
    fleet.mock.script = lambda call: Reply("THE GIST" if "summarize" in call.system else "long answer " * 100)
    for n in range(4):
        fleet.yard.submit(spec(f"question{n}", sessionId="compacted")).result(30)
    run = fleet.yard.submit(spec("question4", sessionId="compacted", delayMs=200))
    run.compact()
    done = first(run, "compaction_succeeded").data
    assert (done["algorithm"], done["fromHook"], run.result(30).usage.calls) == ("summary", True, 2)
    assert done["tokensAfter"] < done["tokensBefore"]
    later = fleet.yard.submit(spec("question5", sessionId="compacted"))
    assert "compaction_succeeded" not in types(later.events(timeout=30))
    assert [word in said(fleet.mock.calls[-1]) for word in ("question0", "THE GIST", "question4")] == [
        False,
        True,
        True,
    ]
    assert [m.content for m in later.transcript() if m.role == "user"] == [f"question{n}" for n in range(6)]


def test_compaction_keeps_all_that_the_model_has_not_seen(fleet):
    fleet.mock.script = lambda call: Reply("old answer " * 1500)
    fleet.yard.submit(spec("old question", sessionId="unseen")).result(30)
    agent = {"contextWindow": 8000, "compaction": {"algorithm": "truncate"}}
    run = fleet.yard.submit(spec("the task", agent=agent, sessionId="unseen", delayMs=300))
    run.steer("a pasted log " * 1000)
    run.steer("see above")
    assert "compaction_succeeded" in types(run.events(timeout=30))
    parts = ("old answer", "the task", "a pasted log", "see above")
    assert [part in said(fleet.mock.calls[-1]) for part in parts] == [False, True, True, True]


def test_a_lost_worker_in_mid_compaction_leaves_the_history_whole_and_the_request_standing(fleet):
    def script(call):
        return Reply("GIST", wait_for=NEVER if len(fleet.mock.calls) == 2 else None)

    fleet.mock.script = script
    fleet.yard.submit(spec("remember me " * 50, sessionId="crashed")).result(30)
    run = fleet.yard.submit(spec(sessionId="crashed", delayMs=300))
    run.compact()
    fleet.mock.wait_until(lambda: len(fleet.mock.calls) == 2)
    owner, token = fleet.redis.hmget(f"runyard:run:{run.id}", "owner", "token")
    fleet.yard._executor.run(leases.let_go(run.id, token.decode(), owner.decode()))
    assert types(run.events(timeout=30)).count("compaction_succeeded") == 1
    assert ["remember me" in said(call) for call in fleet.mock.calls[1:]] == [True, True, False]


def test_a_cancel_in_mid_compaction_leaves_the_history_whole(fleet):
    fleet.mock.script = lambda call: (
        Reply("half a summary", wait_for=NEVER) if "summarize" in call.system else Reply("ok")
    )
    fleet.yard.submit(spec("remember me", sessionId="whole")).result(30)
    run = fleet.yard.submit(spec(sessionId="whole", delayMs=200))
    run.compact()
    fleet.mock.wait_until(lambda: len(fleet.mock.calls) == 2)
    run.cancel()
    assert first(run, "compaction_failed").data["cancelled"] is True
    fleet.yard.submit(spec("next", sessionId="whole")).result(30)
    assert said(fleet.mock.calls[-1]).split() == ["remember", "me", "ok", "Hello", "next"]


def test_disk_mode_keeps_a_jsonl_copy_inside_the_root(fleet):
    fleet.mock.script = lambda call: Reply("ok")
    on_disk = {"sessionId": "copied", "filesystemMode": "disk"}
    for prompt in ("one", "two"):
        run = fleet.yard.submit(spec(prompt, sessionFile="logs/chat.jsonl", **on_disk))
        run.result(30)
    lines = Path(_root.name, "logs/chat.jsonl").read_text().splitlines()
    assert [json.loads(line)["content"] for line in lines] == ["one", "ok", "two", "ok"]
    escaping = fleet.yard.submit(spec(sessionFile="../chat.jsonl", **on_disk)).result(30)
    assert ("outside" in escaping.error, len(fleet.mock.calls)) == (True, 2)


def test_every_key_of_the_sessions_expires(fleet):
    wait_until(lambda: keys_without_expiry(fleet.redis) == [])
