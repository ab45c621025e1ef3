"""Running a worker in this process."""

import logging
import os
import resource
import socket
import warnings
from collections.abc import Sequence

from celery import signals
from celery.exceptions import SecurityWarning

from runyard_shared.settings import Settings
from runyard_workers.celery_app.factory import create_celery_app
from runyard_workers.hook import Hook

log = logging.getLogger("runyard.worker")


def run_worker(runtime: Hook, settings: Settings, concurrency: int, queues: Sequence[str]) -> int:
    """Returns the exit status."""
    _allow_many_sockets()
    node = f"runyard-{os.getpid()}@{socket.gethostname()}"

    def announce(**_: object) -> None:
        log.info("%s is ready: queues %s, up to %d runs at once.", node, ", ".join(queues), concurrency)

    signals.worker_ready.connect(announce)
    # With a receiver here, Celery leaves logging as the command set it up.
    signals.setup_logging.connect(_keep_logging)
    # Celery's warning about root is about pickle, and this worker takes only JSON.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app = create_celery_app(runtime, settings)
    app.set_current()
    worker = app.Worker(hostname=node, concurrency=concurrency, queues=list(queues), quiet=True)
    worker.start()
    return 0 if worker.pool.was_asked_to_stop else int(worker.exitcode or 0)


def _keep_logging(**_: object) -> None:
    pass


def _allow_many_sockets() -> None:
    """Each live run holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            log.warning("Could not raise the limit of %d open files.", soft)
