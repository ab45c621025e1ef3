"""A strict, scripted model provider that speaks the Anthropic and OpenAI wire formats."""

from runyard_workers.mock.records import Bill, MockCall, MockMessage, MockToolCall
from runyard_workers.mock.script import Reply, Script, ToolUse
from runyard_workers.mock.server import MockServer

__all__ = ["Bill", "MockCall", "MockMessage", "MockServer", "MockToolCall", "Reply", "Script", "ToolUse"]
