"""The three APIs behind one interface, through the official SDKs' own stream helpers."""

import json
from dataclasses import dataclass

import anthropic
import openai

PATHS = {"anthropic": "/v1/messages", "openai": "/v1/responses", "openai-chat": "/v1/chat/completions"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
BAD_REQUEST = (anthropic.BadRequestError, openai.BadRequestError)
STATUS_ERROR = (anthropic.APIStatusError, openai.APIStatusError)


def user(text):
    return {"role": "user", "content": text}


@dataclass
class Answer:
    text: str
    calls: list
    """(id, name, arguments)"""
    stop: str
    usage: tuple | None
    """(input, output)"""
    history: list
    """What to send back."""


class Messages:
    name = "anthropic"

    def __init__(self, server):
        self.sdk = anthropic.Anthropic(base_url=server.url, api_key="key", max_retries=0)

    def body(self, messages, limit=1000, system=None, tools=(), model="model", schema=None):
        body = {"model": model, "messages": messages, "max_tokens": limit}
        if system:
            body["system"] = system
        if tools:
            body["tools"] = [{"name": name, "input_schema": SCHEMA} for name in tools]
        if schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def raw(self, **body):
        return self.sdk.messages.create(**body, stream=True)

    def ask(self, messages, **options):
        with self.sdk.messages.stream(**self.body(messages, **options)) as stream:
            final = stream.get_final_message()
        usage = final.usage
        cached = usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        return Answer(
            "".join(block.text for block in final.content if block.type == "text"),
            [(block.id, block.name, block.input) for block in final.content if block.type == "tool_use"],
            final.stop_reason,
            (usage.input_tokens + cached, usage.output_tokens),
            [{"role": "assistant", "content": [block.to_dict() for block in final.content]}],
        )

    def calls(self, *ids):
        blocks = [{"type": "tool_use", "id": each, "name": "weather", "input": {}} for each in ids]
        return [{"role": "assistant", "content": blocks}]

    def results(self, *ids):
        return [user([{"type": "tool_result", "tool_use_id": i, "content": f"{i} done"} for i in ids])]


class Responses:
    name = "openai"

    def __init__(self, server):
        self.sdk = openai.OpenAI(base_url=server.env["OPENAI_BASE_URL"], api_key="key", max_retries=0)

    def body(self, messages, limit=1000, system=None, tools=(), model="model", schema=None):
        body = {"model": model, "input": messages, "max_output_tokens": limit, "store": False}
        if system:
            body["instructions"] = system
        if tools:
            body["tools"] = [{"type": "function", "name": name, "parameters": SCHEMA} for name in tools]
        if schema:
            body["text"] = {"format": {"type": "json_schema", "name": "out", "schema": schema}}
        return body

    def raw(self, **body):
        return self.sdk.responses.create(**body, stream=True)

    def ask(self, messages, **options):
        with self.sdk.responses.stream(**self.body(messages, **options)) as stream:
            final = list(stream)[-1].response
        calls = [item for item in final.output if item.type == "function_call"]
        return Answer(
            final.output_text,
            [(call.call_id, call.name, json.loads(call.arguments)) for call in calls],
            final.status,
            final.usage and (final.usage.input_tokens, final.usage.output_tokens),
            [item.to_dict() for item in final.output],
        )

    def calls(self, *ids):
        return [{"type": "function_call", "call_id": i, "name": "weather", "arguments": "{}"} for i in ids]

    def results(self, *ids):
        return [{"type": "function_call_output", "call_id": i, "output": f"{i} done"} for i in ids]


class Chat(Responses):
    name = "openai-chat"

    def body(self, messages, limit=1000, system=None, tools=(), model="model", schema=None):
        messages = [{"role": "system", "content": system}, *messages] if system else messages
        body = {"model": model, "messages": messages, "max_completion_tokens": limit}
        if tools:
            body["tools"] = [
                {"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in tools
            ]
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "o", "schema": schema}}
        return body | {"stream_options": {"include_usage": True}}

    def raw(self, **body):
        return self.sdk.chat.completions.create(**body, stream=True)

    def ask(self, messages, **options):
        with self.sdk.chat.completions.stream(**self.body(messages, **options)) as stream:
            stream.until_done()
            final = stream.current_completion_snapshot
        message = final.choices[0].message
        return Answer(
            message.content or "",
            [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()],
            final.choices[0].finish_reason,
            final.usage and (final.usage.prompt_tokens, final.usage.completion_tokens),
            [message.to_dict()],
        )

    def calls(self, *ids):
        function = {"name": "weather", "arguments": "{}"}
        calls = [{"id": each, "type": "function", "function": function} for each in ids]
        return [{"role": "assistant", "tool_calls": calls}]

    def results(self, *ids):
        return [{"role": "tool", "tool_call_id": i, "content": f"{i} done"} for i in ids]


def request_bytes(api, prompt="Hi"):
    """A whole HTTP request, for tests that need their own socket."""
    body = json.dumps(api.body([user(prompt)]) | {"stream": True})
    head = f"POST {PATHS[api.name]} HTTP/1.1\r\nHost: mock\r\nAuthorization: Bearer key\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
