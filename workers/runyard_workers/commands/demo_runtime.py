"""The demo's worker: two tools over a made-up shop, written as an app would write its own."""

import asyncio

from runyard_workers import Runtime

runtime = Runtime()

_ORDERS = {4711: "a desk lamp, delayed until Thursday"}
_COMPENSATIONS = {"delayed": "shipping is refunded", "damaged": "the item is replaced"}


@runtime.tool(idempotent=True)
async def get_order(order_id: int) -> str:
    """Look up an order and its delivery."""
    await asyncio.sleep(0.5)
    return _ORDERS[order_id]


@runtime.tool(idempotent=True)
async def get_policy(problem: str) -> str:
    """What the shop offers when an order is delayed or damaged."""
    await asyncio.sleep(0.3)
    return _COMPENSATIONS[problem]
