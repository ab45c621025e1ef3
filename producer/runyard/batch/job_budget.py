"""The one shared budget of a job. Its spending outlasts the runs, the command, and Redis itself."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from runyard.async_client import AsyncClient
from runyard.batch.state import JobState
from runyard_shared.errors import BudgetNotFound
from runyard_shared.wire.budget import Budget, Caps
from runyard_shared.wire.fields import MAX_TOKENS
from runyard_shared.wire.result import RunResult
from runyard_shared.wire.usage import NANO_PER_USD, to_nano, to_usd


class Spend(NamedTuple):
    tokens: int = 0
    nano: int = 0


class JobBudget:
    """A job without caps has one too, so that a cap given later also holds for the runs in flight."""

    def __init__(self, yard: AsyncClient, state: JobState) -> None:
        self.name = f"batch-{state.job_id}"
        self.caps = Caps()
        self.spent = Spend()
        self._yard = yard
        self._state = state
        # What the job spent before this budget existed.
        self._carried = Spend()

    async def open(self, given: dict[str, Any]) -> None:
        """A cap that is not given is kept, and None removes one."""
        state = self._state
        try:
            found = await self._yard.budget(self.name)
        except BudgetNotFound:
            found = None
        counted = _spent(found) if found else Spend()
        known = map(max, state.spent(), state.note("spent") or Spend())
        self._carried = Spend(*(max(0, total - part) for total, part in zip(known, counted, strict=True)))
        self._carried = Spend(*map(max, self._carried, state.note("carried") or Spend()))
        self.caps = Caps.parse((state.note("caps") or _caps_of(found)) | given)
        state.begin()
        state.set_note("carried", self._carried)
        state.set_note("caps", {"tokens": self.caps.tokens, "usd": self.caps.usd})
        tokens, usd = self.caps.tokens, self.caps.usd
        budget = await self._yard.set_budget(
            self.name,
            tokens=MAX_TOKENS if tokens is None else max(0, tokens - self._carried.tokens),
            usd=None if usd is None else to_usd(max(0, to_nano(usd) - self._carried.nano)),
            on_exhausted="kill",
        )
        self._count(budget)

    async def refresh(self) -> None:
        self._count(await self._yard.budget(self.name))

    async def close(self) -> None:
        """For a job that is done. Its file keeps the total, in case rows are added."""
        await self._yard.delete_budget(self.name)

    def is_used_up(self) -> bool:
        tokens, usd = self.caps.tokens, self.caps.usd
        return (tokens is not None and self.spent.tokens >= tokens) or (
            usd is not None and self.spent.nano >= to_nano(usd)
        )

    def _count(self, budget: Budget) -> None:
        self.spent = Spend(*map(sum, zip(self._carried, _spent(budget), strict=True)))
        self._state.set_note("spent", self.spent)


def exhausted_by(result: RunResult, budgets: Iterable[str]) -> str | None:
    """The budget that ended a run, if it was one and not the run's own ceiling."""
    return next((name for name in budgets if result.exhausted_cap == f"budget:{name}"), None)


def _spent(budget: Budget) -> Spend:
    return Spend(budget.spent_tokens, round(budget.spent_usd * NANO_PER_USD))


def _caps_of(budget: Budget | None) -> dict[str, Any]:
    if budget is None:
        return {}
    return {"tokens": None if budget.tokens == MAX_TOKENS else budget.tokens, "usd": budget.usd}
