"""The three adapters against the strict mock, which refuses a badly formed conversation."""

import itertools
import json

import jsonschema
import pytest

from runyard_shared.wire.messages import Media, Message, ToolCall, ToolDefinition
from runyard_workers.mock import Reply, ToolUse
from runyard_workers.models.call import CallProgress, ModelError
from tests.unit.models.canned import KINDS, adapter_at, ask, user

TOOLS = [
    ToolDefinition(name="look", input_schema={"type": "object", "properties": {"n": {"type": "integer"}}})
]
TWO_CALLS = [ToolUse("look", {"n": 1}), ToolUse("look", {"n": 2})]


async def take_turn(adapter, messages, **fields):
    """Extends `messages` with the reply, as it comes back from storage, and its results."""
    request = ask(*messages, **{"tools": TOOLS, **fields})
    reply = await adapter.stream(request, CallProgress())
    assert reply.usage.input_tokens <= adapter.bound_input(request)
    messages.append(Message.model_validate_json(reply.to_message().model_dump_json()))
    for call in reply.tool_calls:
        failed = call.arguments is None
        messages.append(
            Message(role="tool", tool_call_id=call.id, content=str(call.arguments), is_error=failed)
        )
    return reply


def thoughts(call):
    return [message.thinking for message in call.messages if message.role == "assistant"]


def always_thinks(call):
    return Reply("Looking.", thinking=f"thought {call.turn}", tool_calls=TWO_CALLS)


async def test_tools_then_steering(mock, kind):
    mock.script = [Reply("Looking.", tool_calls=TWO_CALLS), Reply("Done.")]
    adapter, messages = adapter_at(mock.url, kind), [user("Hi")]
    first = await take_turn(adapter, messages, system="Be brief.")
    messages.append(user("Hurry"))
    second = await take_turn(adapter, messages, system="Be brief.")
    assert (first.stop, second.stop, second.content) == ("tool_use", "end_turn", "Done.")
    call = mock.calls[1]
    assert (call.system, call.tool_results, call.last_user_text) == (
        "Be brief.",
        ["{'n': 1}", "{'n': 2}"],
        "Hurry",
    )
    assert first.tokens_used + second.tokens_used == mock.bill.total_tokens


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
async def test_thinking_is_replayed(mock, kind):
    mock.script = always_thinks
    messages = [user("Hi")]
    for _ in range(3):
        await take_turn(adapter_at(mock.url, kind), messages, system="Rules. " * 400)
    assert thoughts(mock.calls[2]) == ["thought 0", "thought 1"]


@pytest.mark.parametrize("change", ["model", "key", "system", "tools", "prefix"])
@pytest.mark.parametrize("kind", ["anthropic", "openai"])
async def test_thinking_is_dropped_when_its_origin_changes(mock, kind, change):
    mock.script = always_thinks
    messages = [user("Hi")]
    await take_turn(adapter_at(mock.url, kind), messages)
    if change == "prefix":
        messages[0] = user("Edited")
    adapter = adapter_at(mock.url, kind, **({change: "other"} if change in ("model", "key") else {}))
    fields = {"system": {"system": "New"}, "tools": {"tools": [*TOOLS, ToolDefinition(name="more")]}}
    for _ in range(2):
        await take_turn(adapter, messages, **fields.get(change, {}))
    assert thoughts(mock.calls[2]) == [None, "thought 1"]


@pytest.mark.parametrize("other_thinks", [True, False])
@pytest.mark.parametrize(("home", "away"), list(itertools.product(KINDS, KINDS)))
async def test_switching_models_back_and_forth(mock, home, away, other_thinks):
    plain = Reply(tool_calls=TWO_CALLS)
    mock.script = lambda call: always_thinks(call) if other_thinks or call.model == "A" else plain
    adapters = {"A": adapter_at(mock.url, home, "A"), "B": adapter_at(mock.url, away, "B")}
    messages = [user("Hi")]
    for name in "AABABBAA":
        await take_turn(adapters[name], messages)
    assert mock.rejections == []
    if home != "openai-chat":
        assert thoughts(mock.calls[-1])[-3:] == [None, None, "thought 6"]


async def test_an_untidy_history_is_made_acceptable(mock, kind):
    odd_ids = ["functions.look:0", "x" * 90, "same", "same"]
    messages = [
        Message(role="assistant", content="Welcome"),
        user("Hi"),
        Message(role="assistant", content=" \n"),
        user(""),
        user("Again"),
        Message(role="assistant", tool_calls=[ToolCall(id=id, name="look") for id in odd_ids]),
        Message(role="tool", tool_call_id="same", content="third"),
        user("Early"),
        Message(role="tool", tool_call_id="same", content=""),
        Message(role="tool", tool_call_id=odd_ids[0], content="first"),
    ]
    await take_turn(adapter_at(mock.url, kind), messages)
    assert mock.calls[0].tool_results == ["first", "This call has no result.", "third", "(no output)"]
    assert mock.calls[0].last_user_text == "Early"


async def test_attachments(mock, kind):
    media = [Media(media_type=media_type, data="aGk=") for media_type in ("image/png", "application/pdf")]
    await take_turn(adapter_at(mock.url, kind), [user("Read these", attachments=media)], tools=[])
    assert (mock.calls[0].messages[0].attachments, mock.calls[0].prompt) == (["image", "pdf"], "Read these")


@pytest.mark.parametrize("required", [["score"], []])
async def test_structured_output(mock, kind, required):
    schema = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": required}
    reply = await take_turn(adapter_at(mock.url, kind), [user("Hi")], output_schema=schema, tools=[])
    jsonschema.validate(json.loads(reply.content), schema)
    assert mock.calls[0].output_schema["properties"] == schema["properties"]


@pytest.mark.parametrize(
    ("fault", "stop"), [("cut_tool_arguments", "max_tokens"), ("cut_tool_arguments_normal_stop", "tool_use")]
)
async def test_cut_arguments_are_reported_and_replayed_empty(mock, kind, fault, stop):
    mock.script = [Reply(thinking="Hm", tool_calls=TWO_CALLS[:1], fault=fault), Reply("Sorry.")]
    adapter, messages = adapter_at(mock.url, kind), [user("Hi")]
    reply = await take_turn(adapter, messages)
    assert (reply.stop, reply.tool_calls[0].arguments) == (stop, None)
    await take_turn(adapter, messages)
    assert mock.calls[1].messages[1].tool_calls[0].arguments == {}


async def test_a_reply_that_is_all_thinking_can_be_continued(mock, kind):
    mock.script = [Reply("Late", thinking="Hm " * 200), Reply("Done.")]
    adapter, messages = adapter_at(mock.url, kind), [user("Hi")]
    reply = await take_turn(adapter, messages, max_tokens=16)
    assert (reply.stop, reply.content) == ("max_tokens", "")
    assert (await take_turn(adapter, [*messages, user("Be shorter")])).content == "Done."


@pytest.mark.parametrize("quirk", ["stop_for_tools", "no_index", "index_zero"])
async def test_quirks_of_compatible_servers(mock, quirk):
    mock.script = [Reply(tool_calls=TWO_CALLS, quirk=quirk)]
    reply = await take_turn(adapter_at(mock.url, "openai-chat"), [user("Hi")])
    assert (reply.stop, [call.arguments for call in reply.tool_calls]) == ("tool_use", [{"n": 1}, {"n": 2}])


@pytest.mark.parametrize("fault", ["error_in_stream", "cut", "no_end_marker", "cut_before_signature"])
async def test_a_broken_stream_is_never_a_success(mock, kind, fault):
    mock.script = [Reply("one two three", thinking="Hm so", fault=fault, fault_after=1)]
    progress = CallProgress()
    with pytest.raises(ModelError) as caught:
        await adapter_at(mock.url, kind).stream(ask(), progress)
    assert caught.value.retryable and caught.value.billable
    assert (caught.value.code == "stream_cut") == (fault != "error_in_stream")


async def test_zero_usage_is_kept_and_missing_usage_is_none(mock, kind):
    mock.script = [Reply("a", usage="zero"), Reply("a", usage="omit")]
    adapter = adapter_at(mock.url, kind)
    assert (await adapter.complete("Hi")).usage.total_tokens == 0
    assert (await adapter.complete("Hi")).usage is None


async def test_runs_share_a_cached_system_prompt(mock):
    adapter, system = adapter_at(mock.url, "anthropic"), "Rules. " * 3000
    first, second = [await adapter.complete(prompt, system_prompt=system) for prompt in ("One", "Two")]
    assert first.usage.cache_write_tokens >= second.usage.cached_tokens > 5000


async def test_context_overflow(mock, kind):
    mock.context_window = 5
    with pytest.raises(ModelError) as caught:
        await adapter_at(mock.url, kind).complete("word " * 50)
    assert (caught.value.code, caught.value.billable) == ("context_overflow", False)


async def test_the_counter_agrees_with_the_bill(mock, kind, refusing_port):
    adapter, request = adapter_at(mock.url, kind), ask(system="Rules. " * 400, tools=TOOLS)
    billed = (await adapter.stream(request, CallProgress())).usage.input_tokens
    assert await adapter.count_input(request) == (None if kind == "openai-chat" else billed)
    assert await adapter_at(f"http://127.0.0.1:{refusing_port}", kind).count_input(request) is None
