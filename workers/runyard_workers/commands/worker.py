"""`runyard worker`."""

import logging
from typing import Annotated

import typer

from runyard_shared.errors import InvalidArgument
from runyard_shared.settings import load_settings
from runyard_shared.store.address import RedisAddress
from runyard_shared.store.executor import Executor
from runyard_shared.store.scripts import ignore, read
from runyard_shared.wire.fields import check_queue
from runyard_shared.wire.spec import DEFAULT_QUEUE

# Redis may be starting at the same moment.
_STARTUP_PATIENCE = 5.0


def worker(
    app: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="Your Runtime. The current directory is importable."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Runs at once in each process.")] = 500,
    queues: Annotated[str, typer.Option(metavar="A,B", help="The queues to serve.")] = DEFAULT_QUEUE,
    grace: Annotated[
        float | None,
        typer.Option(min=0, help="Seconds that a step may take to finish on SIGTERM.", show_default="25"),
    ] = None,
) -> None:
    """Execute runs."""
    from runyard_workers.app_loading import load_runtime
    from runyard_workers.celery_app.launch import run_worker

    settings = load_settings()
    if grace is not None:
        settings.grace_seconds = grace
    names = _queue_names(queues)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("runyard").setLevel(logging.INFO)
    runtime = load_runtime(app or settings.app)
    executor = Executor(RedisAddress.parse(settings.redis_url), _STARTUP_PATIENCE)
    executor.run(read(("PING",), ignore))
    executor.close()
    raise typer.Exit(run_worker(runtime, settings, concurrency, names))


def _queue_names(queues: str) -> list[str]:
    try:
        return list(dict.fromkeys(check_queue(name.strip()) for name in queues.split(",")))
    except ValueError as error:
        raise InvalidArgument(f"Each name in --queues {error}.") from None
