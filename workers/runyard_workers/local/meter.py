"""Holds against a run's own ceiling, in memory."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from runyard_shared.wire.usage import Usage, to_usd
from runyard_workers.protocols import Ask, Grant, HoldRefused, ProviderLimit


class MemoryMeter:
    def __init__(self, run_id: str, on_usage: Callable[[dict[str, Any]], None]) -> None:
        self.usage = Usage()
        self._account = f"run:{run_id}"
        self._on_usage = on_usage
        self._cap_tokens: int | None = None
        self._cap_nano: int | None = None
        self._spent_nano = 0
        self._is_priced = True
        self._open: dict[str, tuple[Ask, int, int]] = {}
        self._settled = asyncio.Event()

    @property
    def tokens_spent(self) -> int:
        return self.usage.total_tokens

    @property
    def cost_usd(self) -> float | None:
        return to_usd(self._spent_nano) if self._is_priced else None

    @property
    def is_capped(self) -> bool:
        return self._cap_tokens is not None or self._cap_nano is not None

    def set_ceiling(self, tokens: int | None, nano: int | None) -> None:
        self._cap_tokens, self._cap_nano = tokens, nano

    async def hold(self, ask: Ask) -> Grant:
        if self._cap_nano is not None and ask.nano_per_output_token is None:
            raise HoldRefused("unpriced", self._account)
        while True:
            output = self._room(ask, 0, 0)
            if output < ask.least_output:
                raise HoldRefused("exhausted", self._account)
            held = self._open.values()
            if self._room(ask, sum(hold[1] for hold in held), sum(hold[2] for hold in held)) >= output:
                break
            self._settled.clear()
            await self._settled.wait()
        nano = ask.input_nano + math.ceil(output * (ask.nano_per_output_token or 0))
        self._open[ask.id] = ask, ask.input_tokens + output, nano
        return Grant(ask.id, output, self._account if output < ask.wanted_output else None)

    def settle(self, grant: Grant, usage: Usage | None, nano: int | None) -> None:
        ask, _, _ = self._open.pop(grant.id)
        self._settled.set()
        if usage is None:
            return
        total = self.usage
        total.input_tokens += usage.input_tokens
        total.cached_tokens += usage.cached_tokens
        total.output_tokens += usage.output_tokens
        total.calls += 1
        total.estimated |= usage.estimated
        self._spent_nano += nano or 0
        self._is_priced &= nano is not None
        counts = usage.model_dump(include={"input_tokens", "cached_tokens", "output_tokens", "estimated"})
        call = {
            "provider": ask.provider,
            "model": ask.model,
            **counts,
            **_cost(None if nano is None else to_usd(nano)),
        }
        totals = {**total.to_wire(), "tokensSpent": total.total_tokens, **_cost(self.cost_usd)}
        self._on_usage({"call": call, "total": totals})

    def cool_down(self, limit: ProviderLimit, model: str, seconds: float) -> None:
        """There is no fleet to slow."""

    def _room(self, ask: Ask, held_tokens: int, held_nano: int) -> int:
        room = ask.wanted_output
        if self._cap_tokens is not None:
            room = min(room, self._cap_tokens - self.tokens_spent - held_tokens - ask.input_tokens)
        if self._cap_nano is not None:
            left = self._cap_nano - self._spent_nano - held_nano - ask.input_nano
            rate = ask.nano_per_output_token
            room = min(room, math.floor(left / rate) if rate else room if left >= 0 else -1)
        return room


def _cost(usd: float | None) -> dict[str, float]:
    return {} if usd is None else {"costUsd": usd}
