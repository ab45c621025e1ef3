import json
from urllib.request import urlopen

import jsonschema
import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from runyard_workers.mock import Bill, Reply, ToolUse
from tests.unit.mock.clients import BAD_REQUEST, user

TOOLS = [ToolUse("weather", {"city": "Zürich 🌧"}), ToolUse("clock")]
CUT_OFF = {"anthropic": "max_tokens", "openai": "incomplete", "openai-chat": "length"}


def test_the_default_reply_is_a_few_sentences_and_its_usage_is_the_bill(server, api):
    answer = api.ask([user("Hello")], system="Be brief")

    (call,) = server.calls
    assert 30 <= len(answer.text.split()) == call.deltas_sent <= 60
    assert answer.usage == (7, -(-len(answer.text) // 4)) == (call.input_tokens, call.output_tokens)
    assert server.bill == Bill(input_tokens=7, output_tokens=answer.usage[1], calls=1)
    assert (call.api, call.model, call.api_key, call.system) == (api.name, "model", "key", "Be brief")
    assert (call.finished, call.client_closed, server.open_streams) == (True, False, 0)
    assert call.started_at <= call.first_delta_at <= call.closed_at
    with urlopen(f"{server.url}/mock/bill") as response:
        assert json.load(response)["total_tokens"] == sum(answer.usage)


def test_a_tool_turn_goes_round(server, api):
    server.script = [Reply('Let me "check".\n', "I need both", TOOLS), Reply("Rain")]

    first = api.ask([user("Weather?")], tools=["weather", "clock"])
    ids = [call[0] for call in first.calls]
    history = [user("Weather?"), *first.history, *api.results(*ids), user("Hurry")]
    second = api.ask(history, tools=["weather", "clock"])

    assert first.text == 'Let me "check".\n'
    assert [call[1:] for call in first.calls] == [("weather", {"city": "Zürich 🌧"}), ("clock", {})]
    assert second.text == "Rain"
    call = server.calls[1]
    assert [message.role for message in call.messages] == ["user", "assistant", "tool", "tool", "user"]
    assert (call.prompt, call.last_user_text, call.turn) == ("Weather?", "Hurry", 1)
    assert call.tool_results == [f"{each} done" for each in ids]
    assert (call.tools, call.max_tokens) == (["weather", "clock"], 1000)
    assert call.messages[1].thinking == "I need both"
    assert [(c.id, c.name, c.arguments) for c in call.messages[1].tool_calls] == first.calls


@pytest.mark.parametrize("reply", [Reply("One two", "Hm", TOOLS), Reply(refusal=True), Reply(greedy=True)])
def test_every_event_fits_the_sdks_types(server, api, reply):
    types = {"anthropic": RawMessageStreamEvent, "openai": ResponseStreamEvent}
    event_type = TypeAdapter(types.get(api.name, ChatCompletionChunk))
    server.script = [reply]

    events = [event.to_dict() for event in api.raw(**api.body([user("Hi")], limit=20))]

    assert len(events) >= 3
    for event in events:
        event_type.validate_python(event)
    if api.name == "openai":
        assert [event["sequence_number"] for event in events] == list(range(len(events)))


@pytest.mark.parametrize("reply", [Reply(greedy=True), Reply("naïve " * 100), Reply("Late", "long " * 99)])
def test_the_output_limit_is_obeyed(server, api, reply):
    server.script = [reply]
    answer = api.ask([user("Hi")], limit=33)
    assert (answer.stop, answer.usage[1], server.bill.output_tokens) == (CUT_OFF[api.name], 33, 33)
    assert "Late" not in answer.text


def test_a_reply_that_just_fits_is_not_cut(server, api):
    server.script = [Reply("abcd" * 16)]
    assert api.ask([user("Hi")], limit=16).stop != CUT_OFF[api.name]


@pytest.mark.parametrize(
    ("reply", "deltas"),
    [(Reply("a b c d e", deltas=2), 2), (Reply("abcdefgh", deltas=5), 5), (Reply(deltas=50), 50)],
)
def test_the_number_of_deltas_can_be_chosen(server, api, reply, deltas):
    server.script = [reply]
    assert api.ask([user("Hi")]).text.startswith(reply.text)
    assert server.calls[0].deltas_sent == deltas


def test_a_refusal_takes_each_apis_form(server, apis):
    server.script = lambda call: Reply("No.", refusal=True)
    answers = {name: api.ask([user("Hi")]) for name, api in apis.items()}
    assert answers["anthropic"].stop == "refusal"
    assert answers["openai"].history[0]["content"] == [{"type": "refusal", "refusal": "No."}]
    assert answers["openai-chat"].history[0]["refusal"] == "No."


def test_the_default_reply_follows_an_output_schema(api):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 7}}, "required": ["n"]}
    jsonschema.validate(json.loads(api.ask([user("Hi")], schema=schema).text), schema)


def test_misreported_usage_is_still_billed(server, api):
    server.script = [Reply("Some text", usage="zero"), Reply("Some text", usage="omit")]
    assert api.ask([user("Hi")]).usage == (0, 0)
    events = [event.to_json() for event in api.raw(**api.body([user("Hi")]))]
    assert not any('"input_tokens"' in event or '"prompt_tokens"' in event for event in events)
    assert server.bill == Bill(input_tokens=8, output_tokens=6, calls=2)


def test_a_list_plays_once_for_each_conversation(server, api):
    server.script = [Reply("one"), Reply("two")]
    assert [api.ask([user(prompt)]).text for prompt in "abab"] == ["one", "one", "two", "two"]
    with pytest.raises(BAD_REQUEST, match="script ran out"):
        api.ask([user("a")])
    assert len(server.rejections) == 1
    assert (len(server.calls), server.bill.calls) == (5, 4)


@pytest.mark.parametrize(("script", "message"), [(lambda call: 1 / 0, "ZeroDivision"), (str, "not str")])
def test_a_broken_script_is_loud(server, api, script, message):
    server.script = script
    with pytest.raises(BAD_REQUEST, match=message):
        api.ask([user("Hi")])
    assert message in server.rejections[0]


def test_the_counters_agree_with_the_bill(server, apis):
    claude, gpt = apis["anthropic"], apis["openai"]
    options = {"messages": [user("Count me")], "system": "Be brief", "tools": ["weather"]}
    first, second = claude.body(**options), gpt.body(**options)
    del first["max_tokens"], second["max_output_tokens"], second["store"]

    counted = claude.sdk.messages.count_tokens(**first), gpt.sdk.responses.input_tokens.count(**second)

    assert (len(server.counts), server.calls, server.bill.calls) == (2, [], 0)
    assert [count.input_tokens for count in counted] == [api.ask(**options).usage[0] for api in (claude, gpt)]
    assert counted[0].input_tokens - counted[1].input_tokens == 450


def test_attachments_cost_a_flat_amount(server, apis):
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    url = "data:image/png;base64,AAAA"
    parts = {
        "anthropic": [{"type": "image", "source": source}, {"type": "document", "source": source}],
        "openai": [{"type": "input_image", "image_url": url}, {"type": "input_file", "file_data": url}],
        "openai-chat": [{"type": "image_url", "image_url": {"url": url}}, {"type": "file", "file": {}}],
    }
    assert [api.ask([user(parts[name])]).usage[0] for name, api in apis.items()] == [3003] * 3
    assert [call.messages[0].attachments for call in server.calls] == [["image", "pdf"]] * 3


def cache_use(claude, messages, **options):
    *_, last, _ = claude.raw(**claude.body(messages, **options), cache_control={"type": "ephemeral"})
    usage = last.usage
    return usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens


def test_a_long_prefix_is_written_and_then_read(server, claude):
    opening = [user("word" * 2000)]
    longer = [*opening, {"role": "assistant", "content": "Yes?"}, user("More")]
    assert cache_use(claude, opening) == (0, 0, 2003)
    assert cache_use(claude, longer) == (0, 2003, 8)
    assert cache_use(claude, longer, model="other") == (0, 0, 2011)
    bill = server.bill
    assert (bill.input_tokens, bill.cached_tokens, bill.cache_write_tokens) == (6025, 2003, 4022)


def test_nothing_is_cached_if_short_unmarked_refused_or_turned_off(server, claude):
    long = [user("word" * 2000)]
    assert cache_use(claude, [user("word")]) == (4, 0, 0)
    claude.ask(long)
    server.script = [Reply(status=400), Reply("Yes"), Reply("Yes")]
    with pytest.raises(BAD_REQUEST):
        cache_use(claude, long)
    assert cache_use(claude, long) == (0, 0, 2003)
    server.caching = False
    assert cache_use(claude, long) == (2003, 0, 0)
