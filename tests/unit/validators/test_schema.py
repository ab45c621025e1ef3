import re
import socket

import jsonschema
import pytest

from runyard_shared.errors import ConfigurationError
from runyard_workers.validators import schema as schema_module
from runyard_workers.validators.schema import check_schema_usable, parse_json_reply, schema_problem

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
RUNAWAY, BAIT = "^(a|aa)+$", "a" * 200 + "!"


async def test_errors_come_with_their_paths_and_are_few_and_short():
    schema = {"properties": {"items": {"items": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}}}
    assert await schema_problem(schema, {"items": [1, None]}) is None
    problem = await schema_problem(schema, {"items": [1, *["x" * 10_000] * 100]})
    assert re.findall(r"at (items\S+),", problem) == [f"items[{index}]" for index in range(1, 6)]
    assert len(problem) < 2000


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^\p{L}+(?<n>\d)$"}, "é1", "11"),
        ({"patternProperties": {"^x": {"type": "integer"}}}, {"x1": 1, "y": ""}, {"x1": ""}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x": 1}, {"y": 1}),
        ({"allOf": [{"patternProperties": {"^x": {}}}], "unevaluatedProperties": False}, {"x": 1}, {"y": 1}),
        ({"uniqueItems": True}, [1, True, [1], [True], {}, []], [{"a": 1}, {"a": 1.0}]),
        ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"$schema": DRAFT_7, "type": "array", "items": [{"$ref": "#"}]}, [[], 1], [[1]]),
        ({"$schema": DRAFT_7, "dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}, {}, {"c": 1}),
        ({"$schema": DRAFT_4, "additionalProperties": False}, {}, {"a": 1}),
        ({"$schema": "https://example.com/unknown", "type": "null"}, None, 1),
        ({"$ref": "#/definitions/n", "definitions": {"n": {"type": "integer"}}}, 1, ""),
        ({"$id": "urn:a", "$ref": "urn:b", "$defs": {"b": {"$id": "urn:b", "const": 1}}}, 1, 2),
        ({"$ref": DRAFT_7}, {"type": "string"}, {"type": 3}),
        ({"properties": {"$ref": {"const": {"$ref": "data"}}}}, {"$ref": {"$ref": "data"}}, {"$ref": 1}),
    ],
)
async def test_keywords_keep_their_meaning(schema, good, bad):
    check_schema_usable(schema)
    assert await schema_problem(schema, good) is None
    assert "does not match the schema" in await schema_problem(schema, bad)


def doubling(levels):
    steps = {f"s{n}": {"allOf": [{"$ref": f"#/$defs/s{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/s0", "$defs": steps | {f"s{levels}": {}}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": RUNAWAY}, BAIT),
        ({"patternProperties": {RUNAWAY: {}}}, {BAIT: 1}),
        ({"additionalProperties": False, "patternProperties": {RUNAWAY: {}}}, {BAIT: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {RUNAWAY: {}}}, {BAIT: 1}),
        (
            {"$schema": DRAFT_2019, "unevaluatedProperties": False, "patternProperties": {RUNAWAY: {}}},
            {BAIT: 1},
        ),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "pattern": RUNAWAY}, [BAIT]),
        (doubling(40), 1),
    ],
)
async def test_no_schema_can_hang_a_worker(schema, value, monkeypatch):
    monkeypatch.setattr(schema_module, "_SECONDS_IN_THREAD", 0.05)
    assert "took too long" in await schema_problem(schema, value)


async def test_a_check_too_long_for_the_loop_finishes_in_a_thread(monkeypatch):
    monkeypatch.setattr(schema_module, "_SECONDS_ON_LOOP", 0)
    assert await schema_problem({"uniqueItems": True}, [{"n": n} for n in range(20_000)]) is None


async def test_a_plain_schema_needs_no_thread(monkeypatch):
    monkeypatch.setattr(schema_module, "_SECONDS_ON_LOOP", 60)
    monkeypatch.delattr(schema_module, "call_maybe_sync")
    assert await schema_problem({"properties": {"pattern": {"type": "string"}}}, {"pattern": "a"}) is None


async def test_other_users_of_jsonschema_are_unaffected():
    await schema_problem({"pattern": "a"}, "a")
    assert jsonschema.Draft202012Validator({"pattern": "a"}).is_valid("a")


async def test_what_cannot_be_checked_is_a_reason():
    assert "could not be checked" in await schema_problem({"$ref": "#"}, 1)
    assert "could not be checked" in await schema_problem({"multipleOf": 0.1}, 10**400)


async def test_a_remote_reference_is_refused_and_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        schema = {"items": {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}}
        with pytest.raises(ConfigurationError, match="never fetched"):
            check_schema_usable(schema)
        assert "never fetched" in await schema_problem(schema, [1])
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"$ref": "#/$defs/gone"}}},
        {"$ref": "#/title", "title": "text"},
        {"$ref": "#/other/a", "other": {"a": {"$ref": "#/gone"}}},
        {"$ref": "#/other", "other": {"properties": 3}},
        {"$dynamicRef": "#gone"},
        {"pattern": "(a{400}){400}"},
        {"pattern": "a{99999999999999999999}"},
    ],
)
def test_unusable_schemas(schema):
    with pytest.raises(ConfigurationError, match="The schema"):
        check_schema_usable(schema)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (' {"a": 12345678901234567890123}\n', {"a": 12345678901234567890123}),
        ("null", None),
        ('"```json\\n1\\n```"', "```json\n1\n```"),
        ('```JSON\r\n{"a": "```"}\r\n```\n', {"a": "```"}),
        ("```\ntrue\n```", True),
        ("```json [1]```", [1]),
        ("Here it is:\n```json\n[1]\n```\nAnything else?", [1]),
    ],
)
def test_json_replies(text, value):
    assert parse_json_reply(text) == value


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "```",
            "yes",
            "{'a': 1}",
            "[1,]",
            "{} {}",
            "Sure: {}",
            "```json\n[1]",
            "```\n1\n```\n```\n2\n```",
        ),
        *("NaN", '{"a": -Infinity}', "1e999", '"\\ud800"'),
        pytest.param("9" * 5000, id="digits"),
        pytest.param("[" * 100_000, id="brackets"),
    ],
)
def test_replies_that_are_not_json(text):
    with pytest.raises(ValueError, match=r"^The reply"):
        parse_json_reply(text)


def test_a_reply_may_have_64_levels():
    assert parse_json_reply("[" * 64 + "]" * 64)
    with pytest.raises(ValueError, match="64 levels"):
        parse_json_reply("[" * 65 + "]" * 65)
