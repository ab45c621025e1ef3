"""The standard run on each system, in interleaved rounds."""

import time
from collections import defaultdict

from tests.bench import standard, systems
from tests.bench.rig import Rig, cpu_seconds, medians, percentiles, settle
from tests.support.waiting import wait_until

WARM_UP_RUNS = 60
PEERS = {
    "celery": systems.plain_celery,
    "docket": systems.docket,
    "dbos": systems.dbos,
    "helper": lambda rig: systems.bare(rig, "helper"),
    "raw": lambda rig: systems.bare(rig, "raw"),
}


def one_round(rig, system, runs):
    """Worker CPU and Redis CPU for each run in ms, and runs a second from first request to last reply."""
    mock = rig.mock
    mock.reset()
    cpu, redis_cpu = cpu_seconds(system.pid), rig.redis_cpu()
    system.enqueue(runs)
    wait_until(lambda: len(mock.calls) >= runs * standard.CALLS and not mock.open_streams, timeout=300)
    settle(system.pid)
    assert len(mock.calls) == runs * standard.CALLS and all(call.finished for call in mock.calls), system.name
    seconds = max(call.closed_at for call in mock.calls) - mock.calls[0].started_at
    used = (cpu_seconds(system.pid) - cpu, rig.redis_cpu() - redis_cpu)
    return used[0] * 1000 / runs, used[1] * 1000 / runs, runs / seconds


def compare(options):
    with Rig() as rig:
        field = [
            systems.runyard(rig),
            *(start(rig) for name, start in PEERS.items() if name not in options.without),
        ]
        rounds = defaultdict(list)
        for _ in range(options.rounds):
            for system in field:
                # Its connections have closed, and its caches gone cold, while the others ran.
                one_round(rig, system, WARM_UP_RUNS)
                rounds[system.name].append(one_round(rig, system, options.runs))
        typical = {name: medians(rows) for name, rows in rounds.items()}
        own_cpu, redis_cpu, own_rate = typical["Runyard"]
        print(f"{'':14}{'CPU ms/run':>11}{'range':>14}{'Runyard/it':>12}{'runs/s':>9}{'Runyard/it':>12}")
        for name, (cpu, _, rate) in typical.items():
            spread = f"{min(rounds[name])[0]:.1f}-{max(rounds[name])[0]:.1f}"
            print(f"{name:14}{cpu:11.1f}{spread:>14}{own_cpu / cpu:12.2f}{rate:9.0f}{own_rate / rate:12.1f}")
        print(f"Redis CPU for each Runyard run, submit included: {redis_cpu:.2f} ms.", end=" ")
        print(
            f"A core of Redis: {1000 / redis_cpu:.0f} runs a second, {own_cpu / redis_cpu:.0f} busy workers."
        )
        _idle_latency(rig, [system for system in field if system.name in ("Runyard", "plain Celery")])


def _idle_latency(rig, field):
    waits = defaultdict(list)
    for _ in range(60):
        for system in field:
            rig.mock.reset()
            began = time.time()
            system.enqueue(1)
            rig.mock.wait_until(lambda: len(rig.mock.calls) == standard.CALLS and not rig.mock.open_streams)
            waits[system.name].append(rig.mock.calls[0].started_at - began)
            time.sleep(0.03)
    for name, seconds in waits.items():
        print(f"Submit to first request, idle, {name}: {percentiles(seconds)}")
