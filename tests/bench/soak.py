"""Mixed load for a long time: is the worker's memory flat, and does Redis return to where it began?"""

import contextlib
import itertools
import os
import time
from unittest.mock import patch

from runyard import RunEnded
from runyard_workers.mock import Reply
from tests.bench.rig import Rig, memory, standard_reply, standard_spec
from tests.support.waiting import wait_until

RETENTION_SECONDS = 20


def _script(call):
    if call.prompt == "slow":
        return Reply(deltas=200, delay=0.02)
    return Reply(status=529) if call.prompt == "failing" else standard_reply(call)


def _one_second_of_load(yard, number):
    session = f"session-{number}"
    runs = yard.submit_many([standard_spec()] * 4 + [standard_spec(sessionId=session)] * 2)
    runs += yard.race([standard_spec(), standard_spec(prompt="slow")]).runs
    cancelled, failing = yard.submit_many(standard_spec(prompt=prompt) for prompt in ("slow", "failing"))
    with contextlib.suppress(RunEnded):
        runs[0].steer("And another thing.")
    list(yard.as_completed(runs, 120))
    cancelled.cancel()
    list(yard.as_completed([cancelled, failing], 120))
    yard.delete_session(session)
    return len(runs) + 2


def soak(options):
    retention = {"RUNYARD_RETENTION_DAYS": str(RETENTION_SECONDS / 86400)}
    with patch.dict(os.environ, retention), Rig() as rig:
        worker = rig.start_worker()
        wait_until(lambda: rig.redis.keys("runyard:about:*"))
        keys, runs, readings = set(rig.redis.keys()), 0, []
        began = time.monotonic()
        for number in itertools.count():
            rig.mock.reset()
            rig.mock.script = _script
            runs += _one_second_of_load(rig.yard, number)
            elapsed = time.monotonic() - began
            if elapsed >= (len(readings) + 1) * options.minutes * 10:
                readings.append(f"{memory(worker.pid) / 1e6:.1f}")
            if len(readings) == 6:
                break
            time.sleep(max(0, number + 1 - elapsed))
        time.sleep(RETENTION_SECONDS + 5)
        print(f"{runs} mixed runs in {options.minutes:g} minutes. Worker MB by sixths: {', '.join(readings)}")
        print(f"Keys that were not there at the start: {sorted(set(rig.redis.keys()) - keys)}")
