"""The runtime of the standard run."""

from runyard_workers import Runtime

runtime = Runtime()


@runtime.tool(idempotent=True)
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
