"""One DBOS workflow for each run, with a step for each call and each tool."""

import asyncio
import os

from anthropic import AsyncAnthropic
from dbos import DBOS

from tests.bench import standard

client = AsyncAnthropic()
DBOS(
    config={"name": "bench", "system_database_url": os.environ["BENCH_POSTGRES_URL"], "log_level": "WARNING"}
)


@DBOS.step()
async def call(messages):
    return await standard.call_with_helper(client, messages)


@DBOS.step()
async def tool(block):
    return standard.answer(block)


@DBOS.workflow(name="agent")
async def agent():
    messages = standard.opening()
    while (blocks := await call(messages))[-1]["type"] == "tool_use":
        messages += [{"role": "assistant", "content": blocks}, await tool(blocks[-1])]
    return blocks[0]["text"]


async def main():
    DBOS.launch()
    # At its default of a second, polling and not work would set its speed.
    await DBOS.register_queue_async(
        "bench", worker_concurrency=standard.CONCURRENCY, polling_interval_sec=0.05
    )
    print("ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
