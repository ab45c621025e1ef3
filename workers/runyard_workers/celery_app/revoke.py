"""Makes any Celery revoke a durable cancel.

Celery's own command only notes the id in this process's memory. It would leave a running run alone,
forget a queued one at the next restart, and discard a later run of the same id for hours.
"""

from typing import Any

from celery.utils.functional import maybe_list
from celery.worker.control import control_command, ok

from runyard_shared.wire.plain import scrub


def replace_revoke_commands() -> None:
    control_command(variadic="task_id", signature="[id1 [id2 [... [idN]]]]")(revoke)
    control_command(variadic="task_id", args=[("signal", str)], signature="<signal> [id1 [id2 ...]]")(
        terminate
    )


def revoke(state: Any, task_id: Any, **_: Any) -> Any:
    """Cancel runs by id."""
    task_ids = [scrub(one) for one in maybe_list(task_id) or () if isinstance(one, str)]
    state.consumer.pool.revoke(task_ids)
    return ok(f"cancelling {len(task_ids)} run(s)")


def terminate(state: Any, signal: str, task_id: Any, **_: Any) -> Any:
    """Cancel runs by id. The signal is not sent."""
    return revoke(state, task_id)
