"""The text that opens a run. Workers send it, and a batch's dry run shows it."""

import json
import re

from runyard_shared.wire.spec import PreparedRun

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")


def placeholders(template: str) -> list[str]:
    """Each `{{name}}` once, in order."""
    return list(dict.fromkeys(name.strip() for name in _PLACEHOLDER.findall(template) if name.strip()))


def fill(template: str, values: dict[str, object]) -> str:
    """One pass, so a value that looks like a placeholder stays as it is."""

    def value_of(match: re.Match[str]) -> str:
        name = match[1] if match[1] in values else match[1].strip()
        if name not in values:
            return match[0]
        value = values[name]
        return value if isinstance(value, str) else _json(value)

    return _PLACEHOLDER.sub(value_of, template) if values else template


def opening_text(run: PreparedRun) -> str:
    parts = [fill(run.prompt, (run.lead or {}) | (run.input or {}))]
    parts += [
        f"{title}:\n{_json(data)}" for title, data in (("Input", run.input), ("Lead", run.lead)) if data
    ]
    return "\n\n".join(parts)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
