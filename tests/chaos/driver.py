"""Runs, races and cancels under one budget, while faults strike. The seed fixes all but timing."""

import itertools
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from random import Random

from redis import Redis

from runyard import Client, RedisUnavailable, WaitTimeout
from runyard_workers.mock import MockServer, Reply, ToolUse
from tests.chaos import checks
from tests.chaos.faults import Faults
from tests.support.proxy import Proxy
from tests.support.redis_servers import DurableRedis
from tests.support.runs import spec
from tests.support.workers import Fleet

# A little less than a run uses, so that the budget runs out near the end.
TOKENS_PER_RUN = 1500
BACKLOG = 60


@dataclass
class Report:
    summary: str
    violations: list[str]


def script(call):
    tools = [ToolUse("pay", {"step": call.turn}), ToolUse("look_up")] if call.turn < checks.TURNS - 1 else []
    return Reply("one step on the way", delay=0.06, thinking="Hm.", tool_calls=tools)


def insist(call):
    """A call that raised may or may not have happened, and ids make it safe to repeat."""
    for _ in range(30):
        try:
            return call()
        except RedisUnavailable:
            continue
    return call()


class Workload:
    def __init__(self, yard, random):
        self.yard, self.random = yard, random
        self.runs, self.races = [], []
        self.ids = (f"run-{n}" for n in itertools.count())

    def spec(self):
        run_id = next(self.ids)
        return spec(
            run_id, runId=run_id, budgets=["chaos"], agent={"maxTokens": 200}, outcome={"payoutAmount": 1}
        )

    def grow_to(self, count):
        while len(self.runs) < count:
            dice = self.random.random()
            if dice < 0.05:
                specs = [self.spec() for _ in range(3)]
                self.races.append(insist(lambda s=specs: self.yard.race(s, race_id=f"race-{s[0]['runId']}")))
                self.runs += self.races[-1].runs
            else:
                self.runs.append(insist(lambda s=self.spec(): self.yard.submit(s)))  # noqa: B008
            if dice > 0.95:
                insist(self.random.choice(self.runs[-80:]).cancel)


def run_chaos(directory, runs, faults, seed, say=lambda line: None):
    random, payments = Random(seed), directory / "payments"
    payments.touch()
    with (
        DurableRedis(directory) as server,
        Proxy(server.port) as proxy,
        MockServer(script) as mock,
        Client(proxy.url) as yard,
        Redis.from_url(server.url) as redis,
    ):
        fleet = Fleet(proxy.url, directory, mock)
        try:
            yard.set_budget("chaos", tokens=runs * TOKENS_PER_RUN)
            storm = Faults(fleet, server, proxy, redis, random, {"CHAOS_PAYMENTS": payments})
            work = Workload(yard, random)
            rounds = (random.sample(storm.all, len(storm.all)) for _ in itertools.count())
            for number, fault in enumerate(
                itertools.islice(itertools.chain.from_iterable(rounds), faults), 1
            ):
                storm.wait_for_workers()
                _let_the_backlog_shrink(redis)
                work.grow_to(runs * number // faults)
                if "messages" in fault.__name__:
                    work.grow_to(len(work.runs) + max(0, BACKLOG - _live_runs(redis)))
                else:
                    time.sleep(random.uniform(0.1, 0.6))
                say(f"{number:3} {fault.__name__}, after {len(work.runs)} runs")
                fault()
            return _judge(yard, work, storm, mock, redis, payments, faults)
        finally:
            fleet.kill_workers()


def _live_runs(redis):
    return sum(redis.zcard(f"runyard:index:{status}") for status in ("queued", "running", "waiting"))


def _let_the_backlog_shrink(redis):
    """So that the faults are spread over the whole workload."""
    deadline = time.monotonic() + 20
    while _live_runs(redis) > BACKLOG and time.monotonic() < deadline:
        time.sleep(0.05)


def _judge(yard, work, storm, mock, redis, payments, faults):
    try:
        reasons = Counter(result.kill_reason for result in yard.as_completed(work.runs, timeout=90))
    except (WaitTimeout, ValueError) as error:
        return Report("The runs did not all end with a result.", [str(error)])
    storm.wait_for_workers()
    for worker in storm.alive:
        worker.stop()
    calls = defaultdict(list)
    for call in mock.calls:
        calls[call.prompt].append(call)
    budget = yard.budget("chaos")
    violations = [
        *(violation for run in work.runs for violation in checks.check_run(run, calls[run.id])),
        *(violation for race in work.races for violation in checks.check_race(race)),
        *checks.check_payments(payments),
        *checks.check_books(budget, mock, redis),
        *(
            f"Worker {worker.pid} logged a traceback"
            for worker in storm.fleet.workers
            if "Traceback" in worker.log
        ),
    ]
    resumes = Counter(e.data["after"] for run in work.runs for e in run.events() if e.type == "resumed")
    if not resumes["crash"]:
        violations.append("No fault struck a running run, so this proved nothing.")
    summary = (
        f"{len(work.runs)} runs, {len(work.races)} races, {faults} faults. Endings: {dict(reasons)}. "
        f"Resumes: {dict(resumes)}. Billed {mock.bill.total_tokens} of {budget.tokens} tokens."
    )
    return Report(summary, violations)
