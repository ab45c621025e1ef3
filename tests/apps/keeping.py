"""Tools that keep things in a run's cache and scratch."""

import os

from runyard_workers import RunContext, Runtime

runtime = Runtime()


@runtime.tool
async def stash(ctx: RunContext) -> None:
    await ctx.cache.set("json", {"pid": os.getpid(), "big": 2**70, "none": []}, ttl=600)
    await ctx.cache.set("bytes", b"\0\n=\xff")
    await ctx.cache.set("brief", 1, ttl=0.001)
    await ctx.filesystem.write("raw.bin", b"\0\n=\xff")


@runtime.tool(needs_approval=True)
async def fetch(ctx: RunContext, label: str = "") -> str:
    return repr([await ctx.cache.get(key) for key in ("json", "bytes", "brief")])
