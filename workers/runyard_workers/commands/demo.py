"""`runyard demo`."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import typer

from runyard import Client
from runyard.cli.event_view import EventView
from runyard.cli.exit_status import ExitStatus
from runyard.cli.terminal import say
from runyard.cli.wording import dollars
from runyard_shared.errors import WaitTimeout
from runyard_shared.wire.result import RunResult
from runyard_workers.commands.child_process import ChildFailed, ChildProcess
from runyard_workers.commands.private_redis import PrivateRedis
from runyard_workers.commands.stop_signals import StopSignals
from runyard_workers.commands.worker_process import spawn_worker
from runyard_workers.mock import MockServer, Reply, ToolUse

_APP = "runyard_workers.commands.demo_runtime:runtime"
_USER_SETTINGS = ("ANTHROPIC_", "OPENAI_", "RUNYARD_", "CELERY_")
_PATIENCE_SECONDS = 60
_SECONDS_PER_WORD = 0.03
_MODEL = "claude-sonnet-5-5"
_PROMPT = "Order 4711 is late. Tell the customer when it comes, and what we offer."
_SPEC = {
    "prompt": _PROMPT,
    "provider": "anthropic",
    "model": _MODEL,
    "agent": {
        "id": "support",
        "systemPrompt": "You answer the customers of a small shop. Look facts up before you reply.",
        "toolAccess": ["get_order", "get_policy"],
        "maxTokens": 1000,
        "costCeilingUsd": 0.25,
    },
    "outcome": {
        "name": "helpful_reply",
        "maxAttempts": 2,
        "successCriteria": [
            {"name": "offers_refund", "validator": "validateContains", "params": {"all": ["refund"]}}
        ],
    },
    "deliveryPolicy": {"emitToolOutput": True},
}
_SCRIPT = [
    Reply(
        "I will look up the order and our policy.",
        tool_calls=[ToolUse("get_order", {"order_id": 4711}), ToolUse("get_policy", {"problem": "delayed"})],
        delay=_SECONDS_PER_WORD,
    ),
    Reply(status=529, error_type="overloaded_error", error_message="Overloaded"),
    Reply("Sorry for the wait. Your desk lamp arrives on Thursday.", delay=_SECONDS_PER_WORD),
    Reply(
        "Sorry for the wait. Your desk lamp arrives on Thursday, and we will refund your shipping.",
        delay=_SECONDS_PER_WORD,
    ),
]


def demo() -> None:
    """Watch one run from start to end. Needs no key and no Redis."""
    _drop_user_settings()
    say("Runyard demo. The model is scripted: no key is used and nothing is paid.", "bold")
    say("The queue, the worker, the tools and the Anthropic adapter are the real ones.")
    with StopSignals() as signals, ExitStack() as running:
        redis = running.enter_context(PrivateRedis())
        say(f"Redis: {redis.description}. Starting a worker ...")
        mock = running.enter_context(MockServer(_SCRIPT))
        # An empty directory has no .env for the worker to read.
        directory = running.enter_context(tempfile.TemporaryDirectory(prefix="runyard-demo-"))
        env = os.environ | mock.env | {"RUNYARD_REDIS_URL": redis.url}
        worker = spawn_worker(_APP, env, cwd=Path(directory))
        # Everything that a graceful stop would save is about to be thrown away.
        running.callback(worker.kill)
        yard = running.enter_context(Client(redis.url))
        with signals.interruptible():
            worker.wait_ready()
            result = _show_run(yard, worker)
    if signals.received:
        raise typer.Exit(128 + signals.received[0])
    if not result.ok:
        raise typer.Exit(ExitStatus.RUN_KILLED)
    say(
        f"\nThat was {result.usage.input_tokens:,} input and {result.usage.output_tokens:,} output tokens, "
        f"which {_MODEL} would bill at {dollars(result.cost_usd or 0)}."
    )
    say("To run agents of your own, start with `runyard dev`.")


def _drop_user_settings() -> None:
    """Nothing that the user has set may send the demo to a real provider, a proxy or another Redis."""
    for name in list(os.environ):
        if name.upper().startswith(_USER_SETTINGS) or name.upper().endswith("_PROXY"):
            del os.environ[name]


def _show_run(yard: Client, worker: ChildProcess) -> RunResult:
    say(f"\nPrompt: {_PROMPT}\n", "bold")
    run = yard.submit(_SPEC)
    try:
        with EventView() as view:
            for event in run.events(timeout=_PATIENCE_SECONDS):
                view.show(event)
    except WaitTimeout:
        raise ChildFailed(f"The worker did not finish the run. Its last output:\n{worker.log}") from None
    return run.result()
