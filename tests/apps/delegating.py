"""Approvals, sub-runs and backends."""

import asyncio

from runyard_workers import BackendResult, RunContext
from tests.apps.standard import notes, runtime


def _note(ctx, what):
    notes.rpush(f"test:ran:{ctx.run.run_id}", what)
    return f"{what} done"


@runtime.tool(needs_approval=True)
async def wire(ctx: RunContext, to: str) -> str:
    return _note(ctx, f"wire {to}")


@runtime.tool(needs_approval=lambda arguments: arguments["amount"] > 100)
async def refund(ctx: RunContext, amount: int) -> str:
    return _note(ctx, f"refund {amount}")


@runtime.tool(idempotent=True)
async def delegate(ctx: RunContext, prompts: list[str], same_lane: bool = False) -> list[str]:
    lane = {"sessionKey": ctx.run.session_key} if same_lane else {}
    agent = {"toolAccess": ["delegate"], "maxTokens": 1000}
    results = await asyncio.gather(
        *(ctx.run_child({"prompt": prompt, "agent": agent, **lane}) for prompt in prompts)
    )
    return [result.text if result.ok else result.kill_reason for result in results]


@runtime.tool
async def consult(ctx: RunContext, times: int) -> list[str]:
    return [reply.content for reply in await asyncio.gather(*(ctx.complete("aside") for _ in range(times)))]


class Parrot:
    id = "parrot"

    async def run(self, prepared, ctx):
        heard = asyncio.Queue()
        ctx.control.on_message(heard.put_nowait)
        await ctx.emit("assistant", {"type": "text_delta", "text": "Listening"})
        text = (await heard.get()).get("text")
        if text is None:
            await asyncio.Event().wait()
        if text == "raise":
            raise KeyError("squawk")
        usage = {"inputTokens": 30, "outputTokens": 12}
        return BackendResult(ok=text != "fail", text=text, error="It failed.", usage=usage, data={"n": 2**70})


runtime.add_backend(Parrot(), aliases=["polly"])
runtime.add_backend("agent", aliases=["embedded"])
