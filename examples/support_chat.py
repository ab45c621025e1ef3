"""A support chat in which a person approves large refunds."""

import contextlib
import uuid

from runyard import Client, RunHandle
from runyard_workers import RunContext, Runtime, ToolError

ORDERS = {"A-1001": {"item": "Espresso machine", "paid": 240.0}, "A-1002": {"item": "Filters", "paid": 9.0}}
# Stands for a payment service, which makes one refund for each idempotency key.
REFUNDS: dict[str, tuple[str, float]] = {}

runtime = Runtime()
runtime.add_agent(
    {
        "id": "support",
        "provider": "anthropic",
        "model": "claude-sonnet-5-5",
        "systemPrompt": "You help the customers of a coffee shop. Look an order up before you refund it.",
        "toolAccess": ["get_order", "refund"],
        "costCeilingUsd": 0.25,
    }
)


@runtime.tool(idempotent=True)
async def get_order(order_id: str) -> dict[str, object]:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@runtime.tool(idempotent=True, needs_approval=lambda amount: amount > 50)
async def refund(ctx: RunContext, order_id: str, amount: float) -> str:
    """Refund some or all of an order, in USD."""
    if ctx.idempotency_key not in REFUNDS:
        paid = (await get_order(order_id))["paid"]
        left = paid - sum(earlier for order, earlier in REFUNDS.values() if order == order_id)
        if not 0 < amount <= left:
            raise ToolError(f"At most {left:.2f} USD can be refunded.")
        REFUNDS[ctx.idempotency_key] = (order_id, amount)
    return f"Refunded {amount:.2f} USD on {order_id}."


def follow(run: RunHandle) -> None:
    for event in run.events():
        if event.type == "message":
            print(f"agent: {event.data['text']}")
        elif event.type == "approval_requested":
            if input(f"Approve {event.data['name']} {event.data['arguments']}? [y/N] ").lower() == "y":
                run.approve(event.data["id"])
            else:
                run.deny(event.data["id"], "A supervisor declined it.")
    if not (result := run.result()).ok:
        print(f"The run ended: {result.error or result.kill_reason}")


def main() -> None:
    session = str(uuid.uuid4())
    print("Ask about order A-1001 or A-1002. An empty line ends the chat.")
    with Client() as yard, contextlib.suppress(EOFError, KeyboardInterrupt):
        while message := input("you: ").strip():
            follow(yard.submit({"prompt": message, "agentId": "support", "sessionId": session}))


if __name__ == "__main__":
    main()
