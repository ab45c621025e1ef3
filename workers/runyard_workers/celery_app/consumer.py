"""How the worker takes messages: only when it has room, and without dying of a bad one."""

import logging
import time
from queue import Empty
from typing import Any

from celery import bootsteps
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from runyard_shared.store.executor import RETRY_PAUSE
from runyard_shared.store.failures import FULL_MESSAGE, reason

log = logging.getLogger("runyard.worker")


class RunConsumer(Consumer):  # type: ignore[misc]
    def __init__(self, *args: Any, worker_options: dict[str, Any] | None = None, **kwargs: Any) -> None:
        # Workers learn nothing from each other: all that they share is in Redis.
        options = {**(worker_options or {}), "without_mingle": True, "without_gossip": True}
        super().__init__(*args, worker_options=options, **kwargs)
        logging.getLogger("kombu.transport.redis").addFilter(_is_not_about_a_full_redis)

    def ensure_connected(self, conn: Any) -> Any:
        """Celery backs off for up to 32 s, and no run would start meanwhile."""
        conn = conn.ensure_connection(
            interval_start=RETRY_PAUSE, interval_step=RETRY_PAUSE, interval_max=1, callback=maybe_shutdown
        )
        self.first_connection_attempt = False
        return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        super().on_connection_error_after_connected(exc)
        # Redis is up but will not let Celery declare its queues, and Celery would ask again without a pause.
        if isinstance(exc, ResponseError):
            why = FULL_MESSAGE if isinstance(exc, OutOfMemoryError) else f"{reason(exc)}."
            log.error("Cannot take runs: %s", why)
            time.sleep(1)

    def cancel_active_requests(self) -> None:
        """A cold shutdown: hand the runs over without waiting for their steps."""
        self.pool.hurry()

    # Celery's own handlers log the body, which may hold a prompt or a key.
    def on_unknown_message(self, body: Any, message: Any) -> None:
        drop(message, "it is not a Celery task")

    def on_unknown_task(self, body: Any, message: Any, exc: Exception) -> None:
        drop(message, f"it names the unknown task {exc}")

    def on_invalid_task(self, body: Any, message: Any, exc: Exception) -> None:
        drop(message, f"it is not a valid JSON task ({type(exc).__name__})")

    def on_decode_error(self, message: Any, exc: Exception) -> None:
        drop(message, "its body cannot be decoded")


def _is_not_about_a_full_redis(record: logging.LogRecord) -> bool:
    """kombu's housekeeping would log a traceback every second. The worker says it in one line."""
    return not (record.exc_info and isinstance(record.exc_info[1], OutOfMemoryError))


def drop(message: Any, why: str) -> None:
    log.error("Dropped a malformed message: %s.", why)
    if not message.acknowledged:
        message.ack()


class Intake(bootsteps.StartStopStep):  # type: ignore[misc]
    """Runs after each connect, since the channel is then a new one."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        channel.qos.can_consume = consumer.pool.has_room
        read = channel.handlers["BRPOP"]

        def read_or_drop() -> None:
            try:
                read()
            except (Empty, RedisError, OSError):
                raise
            except Exception as error:
                log.error(
                    "Dropped a malformed message: it is not a Celery message (%s).", type(error).__name__
                )
                # kombu may have noted the message as delivered, and would restore it at shutdown.
                for tag in list(channel.qos._delivered):
                    channel.qos.ack(tag)

        channel.handlers["BRPOP"] = read_or_drop
        consumer.pool.attach(consumer)
