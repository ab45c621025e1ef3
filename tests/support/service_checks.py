"""Checks that a Redis URL works for everything that connects to it."""

import asyncio
import threading

from runyard import AsyncClient, Client
from runyard_shared.settings import Settings
from runyard_workers.celery_app import create_celery_app
from runyard_workers.mock import Reply
from tests.support.runs import assert_whole_log, first, spec
from tests.support.waiting import wait_until

NEVER = threading.Event()


def answer_or_hang(call):
    return Reply("held open", wait_for=NEVER if call.prompt == "hang" else None, wait_after=1)


def assert_runs_and_cancels(yard):
    """Needs a worker whose provider plays `answer_or_hang`."""
    run = yard.submit(spec("hang"))
    first(run, "text_delta", 60)
    run.cancel()
    assert run.result(60).kill_reason == "user_abort"
    assert yard.submit(spec()).result(60).ok


def assert_revokes(url, yard):
    run = yard.submit(spec("hang"))
    first(run, "text_delta", 60)
    with create_celery_app(settings=Settings(redis_url=url)) as celery:

        def is_revoked():
            # A revoke is a broadcast, which a worker misses while it reconnects.
            celery.control.revoke(run.id)
            return run.status() == "killed"

        wait_until(is_revoked, 60)
    assert run.result(0).kill_reason == "user_abort"


def assert_everything_works(url):
    async def use_async_client():
        async with AsyncClient(url) as yard:
            run = await yard.submit(spec())
            assert_whole_log([event async for event in run.events(timeout=60)])
            assert (await run.result(0)).ok

    with Client(url) as yard:
        assert_runs_and_cancels(yard)
        assert_revokes(url, yard)
    asyncio.run(use_async_client())
