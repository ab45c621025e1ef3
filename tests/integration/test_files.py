"""Scratch, cache and memory in Redis, and the commands that decide a call."""

import json

import pytest

from runyard_workers.mock import Reply, ToolUse
from tests.support.commands import run_command
from tests.support.runs import first, keys_without_expiry, spec

WORKER_APP = "tests.apps.keeping:runtime"
WORKER_ARGS = ("--workspace-root", ".")
EVERYTHING = {"toolAccess": ["*", "*_file*", "remember", "recall"]}


def turns(*steps):
    return [*(Reply(tool_calls=[ToolUse(*call) for call in calls]) for calls in steps), Reply("done")]


def edit(path, old, new):
    return "edit_file", {"path": path, "old_text": old, "new_text": new}


@pytest.fixture
def cli(fleet, tmp_path):
    return lambda *args: run_command(*args, cwd=tmp_path, env={"RUNYARD_REDIS_URL": fleet.url})


def test_scratch_and_cache_follow_a_run_to_another_worker(yard, redis, mock, start_worker):
    mock.script = turns(
        [("stash",), edit("in.txt", "one", "two")],
        [("fetch",)],
        [edit("in.txt", "two", "3"), ("list_files",)],
    )
    worker = start_worker(WORKER_APP)
    run = yard.submit(spec(agent=EVERYTHING, files={"./in.txt": "one\r\n", "kept.txt": "é"}))
    first(run, "waiting")
    worker.kill()
    run.approve(run.pending_approvals()[0].id)
    start_worker(WORKER_APP)
    assert run.result(60).ok
    assert (
        repr([{"pid": worker.pid, "big": 2**70, "none": []}, b"\0\n=\xff", None])
        in mock.calls[2].tool_results
    )
    assert mock.calls[3].tool_results[-1] == "in.txt\nkept.txt\nraw.bin"
    assert run.files() == {"in.txt": b"3\r\n", "kept.txt": "é".encode(), "raw.bin": b"\0\n=\xff"}
    assert not redis.keys("runyard:cache:*")
    assert redis.keys("runyard:files:*")[0] not in keys_without_expiry(redis)


def test_a_resume_does_not_put_the_specs_files_on_disk_again(fleet):
    fleet.mock.script = turns([edit("in.txt", "one", "two")], [("fetch",)])
    run = fleet.yard.submit(
        spec(agent=EVERYTHING, filesystemMode="disk", workspaceDir="acme", files={"in.txt": "one"})
    )
    first(run, "waiting")
    run.approve(run.pending_approvals()[0].id)
    assert run.result(60).ok
    assert ((fleet.directory / "acme/in.txt").read_text(), run.files()) == ("two", {"in.txt": b"two"})


def test_memory_outlasts_a_run_and_never_crosses_agents_or_keys(fleet):
    def told(call, agent_id, key):
        fleet.mock.reset()
        fleet.mock.script = turns([call])
        assert fleet.yard.submit(spec(agent=EVERYTHING | {"id": agent_id}, sessionKey=key)).result(60).ok
        return fleet.mock.calls[1].tool_results[0]

    told(("remember", {"key": "Plan", "value": "gold"}), "support", "acme")
    assert told(("recall", {"query": "their plan"}), "support", "acme") == "Plan: gold"
    assert told(("recall",), "sup", "acme") == told(("recall",), "support", "globex") == "There are no notes."


def test_approve_and_deny_from_the_command_line(cli, fleet):
    fleet.mock.script = turns([("fetch", {"label": "A"}), ("fetch", {"label": "B"})])
    run = fleet.yard.submit(spec())
    first(run, "waiting")
    a, b = run.pending_approvals()
    assert f'to approve {b.id}  fetch({{"label": "B"}})' in cli("status", run.id).stdout
    unclear = cli("approve", run.id)
    assert (unclear.returncode, a.id in unclear.stderr, b.id in unclear.stderr) == (2, True, True)
    denied = cli("deny", run.id, b.id, "--reason", "Not B.", "--by", "ops", "--json")
    decision = {"approved": False, "reason": "Not B.", "by": "ops", "alreadyDecided": False}
    assert json.loads(denied.stdout) == {"runId": run.id, "callId": b.id, **decision}
    late = cli("approve", run.id, b.id)
    assert (late.returncode, "already denied by ops (Not B.)" in late.stdout) == (2, True)
    approved = cli("approve", run.id)
    assert (approved.returncode, approved.stdout.startswith(f"Approved {a.id}")) == (0, True)
    watched = cli("watch", run.id).stdout.splitlines()
    assert {f"? call {b.id} denied by ops: Not B.", f"? call {a.id} approved"} <= set(watched)
    assert fleet.mock.calls[1].tool_results[0] == "[None, None, None]"
    none = cli("deny", run.id)
    assert (none.returncode, "It is completed." in none.stderr) == (2, True)


def test_watch_tells_of_a_compaction(cli, fleet):
    fleet.mock.script = turns([("fetch",)])
    history = [{"role": role, "content": "Earlier. " * 900} for role in ("user", "assistant")]
    agent = {"compaction": {"algorithm": "truncate"}}
    run = fleet.yard.submit(spec(agent=agent, history=history))
    first(run, "waiting")
    fleet.mock.script = [Reply("done")]
    run.compact()
    run.approve(run.pending_approvals()[0].id)
    sizes = first(run, "compaction_succeeded").data
    told = f"- context compacted from about {sizes['tokensBefore']} to {sizes['tokensAfter']} tokens"
    assert told in cli("watch", run.id).stdout.splitlines()
