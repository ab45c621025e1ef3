"""Token counts and money. Money is an integer count of nano-dollars wherever it is added up."""

from decimal import Decimal

from runyard_shared.wire.base import WireModel

NANO_PER_USD = 1_000_000_000


class Usage(WireModel):
    input_tokens: int = 0
    """Cached tokens included."""
    cached_tokens: int = 0
    """Input tokens read from the provider's cache."""
    output_tokens: int = 0
    """Thinking included."""
    calls: int = 0
    estimated: bool = False
    """True if a call ended without the provider reporting its usage."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def to_nano(usd: float | Decimal) -> int:
    """Rounds down, so a cap is never above what was asked for."""
    return int(Decimal(str(usd)) * NANO_PER_USD)


def to_usd(nano: int) -> float:
    return nano / NANO_PER_USD
