"""The words that Runyard itself puts before a model."""

from collections.abc import Sequence

from runyard_shared.opening import opening_text
from runyard_shared.wire.messages import Media, Message
from runyard_shared.wire.result import Check
from runyard_shared.wire.spec import AgentConfig, PreparedRun


def system_prompt(base: str, agent: AgentConfig, run: PreparedRun) -> str:
    outcome = run.outcome
    parts = [base, agent.strategy_description]
    if outcome.description and outcome.description != run.prompt:
        parts.append(f"The outcome to reach: {outcome.description}")
    if outcome.failure_reasons:
        parts.append(_bullets("Avoid these ways of failing:", outcome.failure_reasons))
    return "\n\n".join(part for part in parts if part)


def opening_message(run: PreparedRun) -> Message:
    media = [Media(media_type=item.media_type, data=item.data) for item in run.attachments or ()]
    return Message(role="user", content=opening_text(run), attachments=media or None)


def feedback_message(checks: Sequence[Check]) -> Message:
    reasons = [f"{check.name}: {check.reason}" for check in checks if not check.passed]
    text = _bullets("That attempt was not accepted:", reasons)
    return Message(role="user", content=f"{text}\n\nMend this, and give your whole answer again.")


def _bullets(title: str, items: Sequence[str]) -> str:
    return "\n".join([title, *(f"- {item}" for item in items)])
