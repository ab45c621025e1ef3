"""Runs store operations from ordinary threads."""

import time
from typing import Any, TypeVar

import redis
from redis.exceptions import AuthenticationError, NoScriptError, RedisError

from runyard_shared.store.address import RedisAddress
from runyard_shared.store.failures import is_outage, unavailable
from runyard_shared.store.scripts import Op

T = TypeVar("T")

# Long enough to ride out a Redis restart, short enough that a wrong URL fails promptly.
PATIENCE = 2.0
RETRY_PAUSE = 0.1


class Executor:
    """Safe to share between threads, and across a fork."""

    def __init__(self, address: RedisAddress, patience: float = PATIENCE) -> None:
        self.address = address
        self.redis = redis.Redis(connection_pool=address.sync_pool())
        self._patience = patience

    def run(self, op: Op[T]) -> T:
        give_up = time.monotonic() + self._patience
        while True:
            try:
                reply = self._send(op)
            except (RedisError, OSError) as error:
                if not is_outage(error):
                    raise
                if isinstance(error, AuthenticationError) or time.monotonic() >= give_up:
                    raise unavailable(self.address, error) from error
                time.sleep(RETRY_PAUSE)
            else:
                return op.decode(reply)

    def close(self) -> None:
        self.redis.connection_pool.disconnect()

    def _send(self, op: Op[T]) -> object:
        # A bare connection: the client's reply callbacks would make the two executors differ.
        pool = self.redis.connection_pool
        connection: Any = pool.get_connection()
        try:
            try:
                connection.send_command(*op.command(self.address.db))
                return connection.read_response()
            except NoScriptError:
                assert op.script is not None
                connection.send_command("EVAL", op.script.source, *op.command(self.address.db)[2:])
                return connection.read_response()
        finally:
            pool.release(connection)
