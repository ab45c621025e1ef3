"""One docket task for each run."""

import asyncio
import os
from functools import partial

from anthropic import AsyncAnthropic
from docket import Docket, Worker

from tests.bench import standard

client = AsyncAnthropic()


async def agent():
    return await standard.agent_loop(partial(standard.call_with_helper, client))


async def main():
    async with Docket(name="bench", url=os.environ["BENCH_REDIS_URL"]) as docket:
        docket.register(agent)
        async with Worker(docket, concurrency=standard.CONCURRENCY) as worker:
            print("ready", flush=True)
            await worker.run_forever()


asyncio.run(main())
