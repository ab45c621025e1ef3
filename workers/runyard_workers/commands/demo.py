"""`runyard demo`."""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import typer
from rich.text import Text

from runyard import Client
from runyard.cli.budget_view import budget_text
from runyard.cli.exit_status import ExitStatus
from runyard.cli.race_view import watch_race
from runyard.cli.terminal import say, stdout
from runyard_shared.wire.events import RunEvent
from runyard_shared.wire.result import RunResult
from runyard_workers.commands import demo_story
from runyard_workers.commands.child_process import ChildFailed, ChildProcess
from runyard_workers.commands.private_redis import PrivateRedis
from runyard_workers.commands.stop_signals import StopSignals
from runyard_workers.commands.worker_process import spawn_worker
from runyard_workers.mock import MockServer

_APP = "runyard_workers.commands.demo_runtime:runtime"
_USER_SETTINGS = ("ANTHROPIC_", "OPENAI_", "RUNYARD_", "CELERY_")
_PATIENCE_SECONDS = 60


def demo() -> None:
    """Watch three agents race under one budget. Needs no key and no Redis."""
    _drop_user_settings()
    say("Runyard demo. The model is scripted: no key is used and nothing is paid.", "bold")
    say("The queue, the worker, the tools and the Anthropic adapter are the real ones.")
    story = demo_story.Story()
    with StopSignals() as signals, ExitStack() as running:
        redis = running.enter_context(PrivateRedis())
        say(f"Redis: {redis.description}. Starting a worker ...")
        mock = running.enter_context(MockServer(story.reply))
        # An empty directory has no .env for the worker to read.
        directory = running.enter_context(tempfile.TemporaryDirectory(prefix="runyard-demo-"))
        env = os.environ | mock.env | {"RUNYARD_REDIS_URL": redis.url}
        worker = spawn_worker(_APP, env, cwd=Path(directory))
        # Everything that a graceful stop would save is about to be thrown away.
        running.callback(worker.kill)
        with signals.interruptible():
            worker.wait_ready()
            winner = _show_race(redis.url, story, worker)
    if signals.received:
        raise typer.Exit(128 + signals.received[0])
    if winner is None:
        raise typer.Exit(ExitStatus.RUN_KILLED)
    say(f"\nThe model was scripted. Costs are at the prices of {demo_story.MODEL}.")
    say("To run agents of your own, start with `runyard dev`.")


def _drop_user_settings() -> None:
    """Nothing that the user has set may send the demo to a real provider, a proxy or another Redis."""
    for name in list(os.environ):
        if name.upper().startswith(_USER_SETTINGS) or name.upper().endswith("_PROXY"):
            del os.environ[name]


def _show_race(redis_url: str, story: demo_story.Story, worker: ChildProcess) -> RunResult | None:
    say(f"\nPrompt: {demo_story.PROMPT}", "bold")
    say(f"Three agents race under one budget of ${demo_story.BUDGET_USD}.")
    say(f"The first good reply wins a payout of {demo_story.PAYOUT}, and the rest are killed.\n")
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def on_frame(events: list[RunEvent]) -> None:
        for event in events:
            story.see(event)
        worker.check_running()
        if time.monotonic() > deadline:
            raise ChildFailed(f"The worker did not finish the race. Its last output:\n{worker.log}")

    with Client(redis_url) as yard:

        def budget_bar() -> Text:
            return budget_text(yard.budget(demo_story.BUDGET), stdout.width)

        yard.set_budget(demo_story.BUDGET, usd=demo_story.BUDGET_USD)
        winner = watch_race(yard.race(demo_story.specs()), redis_url, on_frame=on_frame, footer=budget_bar)
        say()
        stdout.print(budget_bar())
    return winner
