"""The mock's token arithmetic: simple, and the same for every API."""

import json
from collections.abc import Mapping
from typing import Any

BYTES_PER_TOKEN = 4
MESSAGE_TOKENS = 3
ATTACHMENT_TOKENS = {"image": 1000, "pdf": 2000}
# Anthropic adds instructions of its own to a request that has tools.
ANTHROPIC_TOOL_PROMPT_TOKENS = 450


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def tokens_in_bytes(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def text_tokens(text: str) -> int:
    return tokens_in_bytes(byte_size(text))


def json_tokens(value: object) -> int:
    return text_tokens(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def tool_tokens(name: str, description: str, schema: Mapping[str, Any]) -> int:
    return text_tokens(name + description) + json_tokens(schema)


def tool_call_tokens(name: str, arguments: Mapping[str, Any] | None) -> int:
    return text_tokens(name) + json_tokens(arguments or {})


def parse_arguments(text: str) -> dict[str, Any] | None:
    """A tool call's arguments, or None if the text is not a JSON object."""
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
