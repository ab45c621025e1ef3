"""The words that Runyard itself puts before a model."""

import json
import re
from collections.abc import Sequence

from runyard_shared.wire.messages import Media, Message
from runyard_shared.wire.result import Check
from runyard_shared.wire.spec import AgentConfig, PreparedRun

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")


def fill(template: str, values: dict[str, object]) -> str:
    """One pass, so a value that looks like a placeholder stays as it is."""

    def value_of(match: re.Match[str]) -> str:
        name = match[1] if match[1] in values else match[1].strip()
        if name not in values:
            return match[0]
        value = values[name]
        return value if isinstance(value, str) else _json(value)

    return _PLACEHOLDER.sub(value_of, template) if values else template


def system_prompt(base: str, agent: AgentConfig, run: PreparedRun) -> str:
    outcome = run.outcome
    parts = [base, agent.strategy_description]
    if outcome.description and outcome.description != run.prompt:
        parts.append(f"The outcome to reach: {outcome.description}")
    if outcome.failure_reasons:
        parts.append(_bullets("Avoid these ways of failing:", outcome.failure_reasons))
    return "\n\n".join(part for part in parts if part)


def opening_message(run: PreparedRun) -> Message:
    parts = [fill(run.prompt, (run.lead or {}) | (run.input or {}))]
    parts += [
        f"{title}:\n{_json(data)}" for title, data in (("Input", run.input), ("Lead", run.lead)) if data
    ]
    media = [Media(media_type=item.media_type, data=item.data) for item in run.attachments or ()]
    return Message(role="user", content="\n\n".join(parts), attachments=media or None)


def feedback_message(checks: Sequence[Check]) -> Message:
    reasons = [f"{check.name}: {check.reason}" for check in checks if not check.passed]
    text = _bullets("That attempt was not accepted:", reasons)
    return Message(role="user", content=f"{text}\n\nMend this, and give your whole answer again.")


def _bullets(title: str, items: Sequence[str]) -> str:
    return "\n".join([title, *(f"- {item}" for item in items)])


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
