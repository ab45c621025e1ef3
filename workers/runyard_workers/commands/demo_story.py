"""The demo's race: three agents, and what the scripted model says to each.

Streams wait on one another, not on the clock, so the story is the same on a busy machine.
"""

import threading
from collections import Counter
from typing import Any

from runyard_shared.wire.events import RunEvent
from runyard_workers.mock import MockCall, Reply, ToolUse

MODEL = "claude-sonnet-5-5"
PROMPT = "Order 4711 is late. Tell the customer when it comes, and what we offer."
BUDGET, BUDGET_USD = "support", 0.05
PAYOUT = 25

_SECONDS_PER_WORD = 0.09
# The words of each loser that are on screen before the winner may finish.
_WORDS_BEFORE_THE_END = 36
_STRATEGIES = {
    "rambler": "Apologise at length before anything else.",
    "checker": "Look the facts up, then be brief.",
    "guesser": "Answer from what usually happens.",
}
_LOSING_REPLIES = {
    "rambler": (
        "Dear valued customer, let me begin by saying how very sorry all of us are. Ever since this shop "
        "first opened its doors, we have believed that a parcel is a promise, and that a promise is a thing "
        "to be kept. Before I come to your order, allow me to say a few words about the history of our "
        "warehouse, which was built in a year of unusually heavy rain and has since"
    ),
    "guesser": (
        "Thank you for writing. Late orders usually turn up within a week or two, although it depends on "
        "the carrier, the weather and the time of year. Yours may well be at a depot, or perhaps already on "
        "a van. As for what we offer, shops like ours often send a voucher, or sometimes a"
    ),
}


def specs() -> list[dict[str, Any]]:
    criterion = {
        "name": "has_facts",
        "validator": "validateContains",
        "params": {"all": ["Thursday", "refund"]},
    }
    return [
        {
            "runId": name,
            "prompt": PROMPT,
            "provider": "anthropic",
            "model": MODEL,
            "agent": {
                "id": name,
                "systemPrompt": "You answer the customers of a small shop.",
                "strategyDescription": strategy,
                "toolAccess": ["get_order", "get_policy"] if name == "checker" else [],
                "maxTokens": 400,
            },
            "outcome": {"name": "helpful_reply", "payoutAmount": PAYOUT, "successCriteria": [criterion]},
            "budgets": [BUDGET],
            "deliveryPolicy": {"emitToolOutput": True},
        }
        for name, strategy in _STRATEGIES.items()
    ]


class Story:
    def __init__(self) -> None:
        self._winner_may_finish = threading.Event()
        self._words_seen: Counter[str] = Counter()
        lookups = [ToolUse("get_order", {"order_id": 4711}), ToolUse("get_policy", {"problem": "delayed"})]
        answer = "Sorry for the wait. Your desk lamp arrives on Thursday, and we will refund your shipping."
        overload = Reply(status=529, error_type="overloaded_error", error_message="Overloaded", retry_after=1)
        self._replies = {
            "rambler": [_unfinished("rambler")],
            "checker": [
                Reply("I will look that up.", tool_calls=lookups, delay=_SECONDS_PER_WORD),
                Reply(answer, delay=2 * _SECONDS_PER_WORD, wait_for=self._winner_may_finish, wait_after=14),
            ],
            "guesser": [overload, _unfinished("guesser")],
        }

    def reply(self, call: MockCall) -> Reply:
        """An agent's last reply is repeated if a stall makes the worker ask again."""
        name = next(name for name, strategy in _STRATEGIES.items() if strategy in call.system)
        replies = self._replies[name]
        if name == "checker":
            return replies[call.turn]
        return replies.pop(0) if len(replies) > 1 else replies[0]

    def see(self, event: RunEvent) -> None:
        if event.type == "text_delta":
            self._words_seen[event.run_id] += len(event.data["text"].split())
        if all(self._words_seen[name] >= _WORDS_BEFORE_THE_END for name in _LOSING_REPLIES):
            self._winner_may_finish.set()


def _unfinished(name: str) -> Reply:
    """A stream that stays open after its last word, so that only a kill can end it."""
    text = _LOSING_REPLIES[name]
    return Reply(text, delay=_SECONDS_PER_WORD, fault="pings", fault_after=len(text.split()))
