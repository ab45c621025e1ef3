import asyncio
import json
import threading

import pytest

from runyard_shared.wire.messages import Message, ToolCall, ToolDefinition
from runyard_workers.mock import Reply, ToolUse
from runyard_workers.models.call import CallProgress, ModelError, ModelRequest
from runyard_workers.models.mock_adapter import MockAdapter
from tests.unit.mock.clients import SCHEMA, user


def request(max_tokens=1000, **options):
    return ModelRequest([Message(role="user", content="Hi")], max_tokens, **options)


async def test_the_default_reply_streams_word_by_word():
    pieces = []
    progress = CallProgress(on_text=pieces.append)
    response = await MockAdapter().stream(request(), progress)
    assert "".join(pieces) == response.content
    assert 30 <= len(pieces) == len(response.content.split()) <= 60
    assert (response.stop, response.model) == ("end_turn", "mock")
    assert (progress.usage, progress.usage_is_final) == (response.usage, True)
    assert progress.streamed_bytes == len(response.content)


async def test_tokens_are_counted_as_the_server_counts_them(server, apis):
    api, adapter = apis["openai"], MockAdapter()
    messages = [
        Message(role="user", content="Grüezi"),
        Message(role="assistant", tool_calls=[ToolCall(id="a", name="weather", arguments={})]),
        Message(role="tool", content="a done", tool_call_id="a"),
    ]
    tools = [ToolDefinition(name="weather", input_schema=SCHEMA)]
    whole = ModelRequest(messages, 1000, "Be brief", tools, output_schema=SCHEMA)
    history = [user("Grüezi"), *api.calls("a"), *api.results("a")]
    served = api.ask(history, system="Be brief", tools=["weather"], schema=SCHEMA)

    response = await adapter.stream(whole, CallProgress())

    assert (response.usage.input_tokens, response.usage.output_tokens) == served.usage
    assert json.loads(response.content).keys() == {"city"}
    assert adapter.bound_input(whole) == await adapter.count_input(whole) == served.usage[0]
    whole.messages = messages[:1]
    assert adapter.bound_input(whole) + adapter.bound_messages(messages[1:]) == served.usage[0]


async def test_the_output_limit_is_obeyed():
    response = await MockAdapter().stream(request(5), CallProgress())
    assert (response.stop, response.usage.output_tokens, len(response.content)) == ("max_tokens", 5, 20)


async def test_a_list_plays_tools_then_a_refusal_then_runs_out():
    calls = [ToolUse("weather", {"city": "Oslo"}), ToolUse("weather", "{")]
    adapter = MockAdapter(script=[Reply(tool_calls=calls), Reply("No.", refusal=True)])
    first, second = await adapter.complete("Hi"), await adapter.complete("Hi")
    assert (first.stop, [call.arguments for call in first.tool_calls]) == (
        "tool_use",
        [{"city": "Oslo"}, None],
    )
    assert (second.stop, second.stop_detail) == ("refusal", "No.")
    with pytest.raises(ModelError, match="ran out") as caught:
        await adapter.complete("Hi")
    assert not caught.value.retryable


async def test_a_function_sees_the_request():
    adapter = MockAdapter(script=lambda request: Reply(request.system.upper()))
    assert (await adapter.complete("Hi", system_prompt="shout")).content == "SHOUT"


@pytest.mark.parametrize(
    ("reply", "code", "retryable", "billable"),
    [
        (Reply(status=429, retry_after=2), "rate_limited", True, False),
        (Reply(status=429, error_code="insufficient_quota"), "billing", False, False),
        (Reply(status=500), "server_error", True, False),
        (Reply(status=401), "authentication", False, False),
        (Reply(status=400, error_code="context_length_exceeded"), "context_overflow", False, False),
        (Reply("a b", fault="cut", fault_after=1), "stream_cut", True, True),
    ],
)
async def test_errors_are_classified(reply, code, retryable, billable):
    with pytest.raises(ModelError) as caught:
        await MockAdapter(script=[reply]).complete("Hi")
    error = caught.value
    assert (error.code, error.retryable, error.billable) == (code, retryable, billable)
    assert (error.status, error.retry_after) == (reply.status, reply.retry_after)


async def test_progress_is_current_when_a_call_is_cancelled():
    started = asyncio.Event()
    progress = CallProgress(on_text=lambda text: started.set())
    adapter = MockAdapter(script=[Reply("one two", wait_for=threading.Event(), wait_after=1)])
    call = asyncio.create_task(adapter.stream(request(), progress))
    await started.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert (progress.streamed_bytes, progress.usage.input_tokens, progress.usage_is_final) == (3, 4, False)
