"""Which Redis errors pass by themselves, and how to tell a user about them."""

from redis import exceptions

from runyard_shared.errors import RedisFull, RedisUnavailable
from runyard_shared.store.address import RedisAddress

# Redis is up but takes no writes for now. A script refused in this way has changed nothing.
_REFUSALS = ("MISCONF", "NOREPLICAS", "BUSY", "READONLY", "MASTERDOWN", "LOADING", "can't run this command")
_PASSING = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.InvalidResponse,
    exceptions.ReadOnlyError,
    exceptions.NoPermissionError,
    exceptions.MasterDownError,
    exceptions.OutOfMemoryError,
)

FULL_MESSAGE = "Redis is out of memory, so it takes no new work. Raise its maxmemory, or delete ended runs."


def is_outage(error: BaseException) -> bool:
    if isinstance(error, _PASSING):
        return True
    return isinstance(error, exceptions.ResponseError) and any(word in str(error) for word in _REFUSALS)


def unavailable(address: RedisAddress, cause: BaseException | None) -> RedisUnavailable:
    if isinstance(cause, exceptions.OutOfMemoryError):
        return RedisFull(FULL_MESSAGE)
    reason = str(cause or "").rstrip(".") or "no reply"
    return RedisUnavailable(
        f"Cannot use Redis at {address.display} ({reason}). Check that it is running, and that "
        "RUNYARD_REDIS_URL is right. `runyard dev` starts one for development."
    )
