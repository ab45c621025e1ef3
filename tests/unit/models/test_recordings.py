import json

import pytest

from runyard_shared.wire.messages import Message
from runyard_workers.models.call import CallProgress, ModelError
from tests.support.paths import RECORDINGS
from tests.unit.models.canned import ask, user

pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are absent")

NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in RECORDINGS.glob("*/*.sse"))


def load(name):
    kind = name.split("/")[0].removesuffix("-responses")
    stream = (RECORDINGS / f"{name}.sse").read_bytes()
    return kind, stream, json.loads((RECORDINGS / f"{name}.json").read_bytes())


def test_none_is_missing():
    assert len(NAMES) >= 37


@pytest.mark.parametrize(("piece_size", "newline"), [(None, b"\n"), (7, b"\n"), (131, b"\r\n")])
@pytest.mark.parametrize("name", NAMES)
async def test_expected_result(canned, name, piece_size, newline):
    kind, stream, expected = load(name)
    canned.answer(stream.replace(b"\n", newline), piece_size=piece_size)
    deltas = []
    call = canned.adapter(kind).stream(ask(), CallProgress(on_text=deltas.append))
    if "error" in expected:
        with pytest.raises(ModelError) as caught:
            await call
        assert expected["error"]["message"] in str(caught.value)
        assert caught.value.billable
        return
    reply = await call
    assert reply.content == "".join(deltas) == expected["text"]
    assert reply.stop == (expected["stop"] or "end_turn")
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [
        (c["name"], c["arguments"]) for c in expected["tool_calls"]
    ]
    for field in ("input_tokens", "cached_tokens", "output_tokens", "cache_write_tokens"):
        assert getattr(reply.usage, field) == expected.get(field, 0)
    if "refusal" in expected:
        assert reply.stop_detail == expected["refusal"]


async def replayed(canned, name):
    kind, stream, _ = load(name)
    canned.answer(stream)
    reply = await canned.adapter(kind).stream(ask(), CallProgress())
    results = [Message(role="tool", tool_call_id=call.id, content="done") for call in reply.tool_calls]
    body = await canned.sent(kind, ask(user("Hi"), reply.to_message(), *results, user("Go on")))
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    return body, events


@pytest.mark.parametrize("name", ["thinking_then_tool", "thinking_adaptive"])
async def test_thinking_goes_back_with_its_signature(canned, name):
    body, events = await replayed(canned, f"anthropic/{name}")
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    assert body["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "".join(delta.get("thinking", "") for delta in deltas),
        "signature": "".join(delta.get("signature", "") for delta in deltas),
    }


async def test_redacted_thinking_goes_back(canned):
    body, events = await replayed(canned, "anthropic/redacted_thinking")
    opened = [event["content_block"] for event in events if event["type"] == "content_block_start"]
    assert body["messages"][1]["content"][:-1] == [b for b in opened if b["type"] == "redacted_thinking"]


@pytest.mark.parametrize(
    "name", ["reasoning_encrypted_tool", "commentary_phase_tool", "deepseek_tool_cached"]
)
async def test_output_items_go_back_unchanged(canned, name):
    body, events = await replayed(canned, f"openai-responses/{name}")
    assert body["input"][1:-2] == [e["item"] for e in events if e["type"] == "response.output_item.done"]


async def test_reasoning_details_go_back_as_one_block(canned):
    body, events = await replayed(canned, "openai-chat/openrouter_reasoning_tool")
    pieces = [piece for e in events for piece in e["choices"][0]["delta"].get("reasoning_details", ())]
    (block,) = body["messages"][1]["reasoning_details"]
    assert block["text"] == "".join(piece.get("text", "") for piece in pieces)
    assert block["signature"] == pieces[-1]["signature"]


@pytest.mark.parametrize(
    "name", ["anthropic/parallel_tools", "openai-responses/tool_call", "openai-chat/text"]
)
async def test_a_plain_reply_keeps_no_native_copy(canned, name):
    kind, stream, _ = load(name)
    canned.answer(stream)
    assert (await canned.adapter(kind).complete("Hi")).native is None
