import asyncio
import re

import pytest

from runyard_shared.errors import ConfigurationError
from runyard_shared.wire.prepare import prepare
from runyard_shared.wire.result import Artifact
from runyard_workers.validators import builtin
from runyard_workers.validators.builtin import BUILTIN_VALIDATORS

RUN = prepare(
    {
        "prompt": "Hi",
        "input": {"size": " 120 ", "rate": "0.1", "who": "input", "Company Name": "Acme", "word": "nan"},
        "lead": {"who": "lead", "role": "Owner", "size": 1},
    }
)
OUTPUT = {"who": "output", "ok": True, "n": 1, "none": None, "items": [{"price": 9.5}], "big": 2**70}


async def check(name, params, message="", **content):
    artifact = Artifact(agent_id="a", attempt_number=1, content={"message": message, **content}, timestamp="")
    return await BUILTIN_VALIDATORS[name](params)(artifact, RUN)


@pytest.mark.parametrize(
    ("params", "message", "reason"),
    [
        ({"minWords": 3, "max_words": 3}, " one\ttwo\n\nthree ", None),
        ({"min_words": 2}, "one", "The message has 1 word. Write at least 2."),
        ({"minWords": 1}, "  ", "The message has 0 words. Write at least 1."),
        ({"maxWords": 0}, "a b", "The message has 2 words. Write at most 0."),
    ],
)
async def test_message_length(params, message, reason):
    assert await check("validateMessageLength", params, message) == reason


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"all": ["STRASSE", "café"], "any": ["x", "book"], "none": "free"}, None),
        ({"all": ["book", "demo", "call"]}, 'The message must contain "demo", "call".'),
        ({"all": "book", "caseSensitive": True}, 'The message must contain "book".'),
        ({"any": ["x", "y"]}, 'The message must contain at least one of "x", "y".'),
        ({"none": ["x", "BOOK"], "any": []}, 'The message must not contain "BOOK".'),
    ],
)
async def test_contains(params, reason):
    assert await check("validateContains", params, "Book the cafe\u0301 on Hauptstraße") == reason


@pytest.mark.parametrize(
    "pattern",
    [
        r"\d{4}-\d{2}",
        r"(?i)^due",
        r"^\p{Lu}[[:alpha:]]+ .{0,1000000}$",
        r"(?:[0-9(]{1000})?[0-9]{4}[-)]{1}",
        "(?xi) due [ ] \\d{4}  # the year (",
    ],
)
async def test_regex_searches(pattern):
    assert await check("validateRegex", {"pattern": pattern}, "Due 2026-03") is None
    assert pattern in await check("validateRegex", {"pattern": pattern}, "never")


async def test_a_runaway_regex_fails_while_the_loop_goes_on(monkeypatch):
    monkeypatch.setattr(builtin, "_SEARCH_SECONDS", 0.5)
    checking = asyncio.create_task(check("validateRegex", {"pattern": "^(a|aa)+$"}, "a" * 200 + "!"))
    turns = 0
    while not checking.done():
        await asyncio.sleep(0.001)
        turns += 1
    assert "too long" in checking.result()
    assert turns > 5


async def test_json_schema_prefers_the_output_to_the_message():
    params = {"schema": {"type": "object", "required": ["a"]}}
    assert await check("validateJsonSchema", params, "prose", output={"a": 1}) is None
    assert await check("validateJsonSchema", params, '```json\n{"a": 1}\n```') is None
    assert "not of type" in await check("validateJsonSchema", params, '{"a": 1}', output=None)
    assert "'a' is a required" in await check("validateJsonSchema", params, "{}")
    assert "not valid JSON" in await check("validateJsonSchema", params, "prose")


@pytest.mark.parametrize(
    ("path", "params", "reason"),
    [
        ("output.items[0].price", {"min": 9.5, "max": 9.5}, None),
        ("items.0.price", {"max": 9}, "is 9.5, but it must be at most 9."),
        ("output.items", {"equals": [{"price": 9.5}]}, None),
        ("output.items[1]", {"noneOf": [1]}, "is missing."),
        ("output.who[0]", {"equals": "o"}, "is missing."),
        ("output.role", {"equals": "Owner"}, "is missing."),
        ("who", {"equals": "output"}, None),
        ("size", {"min": 120}, None),
        ("role", {"one_of": ["Owner"]}, None),
        ("lead.who", {"oneOf": ["a", 2]}, 'is "lead", but it must be one of "a", 2.'),
        ("lead.role", {"noneOf": ["Owner"]}, 'is "Owner", but it must be none of "Owner".'),
        ("input.size", {"min": 121}, 'is " 120 ", but it must be at least 121.'),
        ("input.rate", {"min": 0.1, "max": 0.1}, None),
        ("input.word", {"max": 1}, 'is "nan", but it must be a number.'),
        ("input.Company Name", {"equals": "Acme"}, None),
        ("ok", {"equals": 1}, "is true, but it must be 1."),
        ("ok", {"min": 0}, "is true, but it must be a number."),
        ("n", {"equals": 1.0, "noneOf": [True]}, None),
        ("none", {"equals": None}, None),
        ("n", {"equals": None}, "is 1, but it must be null."),
        ("big", {"min": 2**70 + 1}, f"is {2**70}, but it must be at least {2**70 + 1}."),
    ],
)
async def test_field(path, params, reason):
    found = await check("validateField", {"path": path, **params}, output=OUTPUT)
    assert found == (reason and f"{path} {reason}")


async def test_field_reads_a_json_message_when_there_is_no_output():
    assert await check("validateField", {"path": "output[0].a", "equals": 1}, '[{"a": 1}]') is None


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("validateMessageLength", {}, "nothing to check"),
        ("validateMessageLength", {"minWord": 1}, "Did you mean 'minWords'"),
        ("validateMessageLength", {"minWords": "5"}, "minWords must be a valid integer"),
        ("validateMessageLength", {"minWords": True}, "minWords must be a valid integer"),
        ("validateMessageLength", {"minWords": 2, "maxWords": 1}, "above maxWords"),
        ("validateContains", {"all": []}, "nothing to check"),
        ("validateContains", {"all": ["a", 1]}, "all[1]"),
        ("validateContains", {"none": ""}, "none[0]"),
        ("validateRegex", {}, "pattern is required"),
        ("validateRegex", {"pattern": "("}, "not a valid regular expression"),
        ("validateRegex", {"pattern": "a" * 10_001}, "longer than"),
        ("validateRegex", {"pattern": "(" * 2000 + ")" * 2000}, "too deeply"),
        ("validateRegex", {"pattern": "a(?x: b)"}, "flag x"),
        ("validateJsonSchema", {}, "schema is required"),
        ("validateJsonSchema", {"schema": {"type": "text"}}, "valid JSON Schema"),
        ("validateJsonSchema", {"schema": {"$ref": "#/$defs/gone"}}, "#/$defs/gone"),
        ("validateField", {"path": "a"}, "nothing to check"),
        ("validateField", {"path": "a..b", "min": 1}, "path must be"),
        ("validateField", {"path": "a", "oneOf": []}, "oneOf"),
        ("validateField", {"path": "a", "min": True}, "min must be a finite number"),
        ("validateField", {"path": "a", "min": 2, "max": 1}, "above max"),
    ],
)
def test_bad_params_are_refused_at_once(name, params, message):
    with pytest.raises(ConfigurationError, match=f"{name}.*{re.escape(message)}"):
        BUILTIN_VALIDATORS[name](params)


@pytest.mark.parametrize(
    "pattern",
    [
        "a{200000}",
        "a{0000000000200000,}",
        "(a{400}){400}",
        "(?:a{400}[)]){400}",
        r"(a{400}\)){400}?",
        "(a{400}[[:alpha:](]){400}",
        "(a{400})(?#no){400}",
        "(a{400})(?i){400}",
        "(?x) (a{4 00}) # (\n {400}",
        "(" * 17 + "a" + ")+" * 17,
    ],
)
def test_a_pattern_that_would_blow_up_is_never_compiled(pattern):
    with pytest.raises(ConfigurationError, match="repeats too much"):
        BUILTIN_VALIDATORS["validateRegex"]({"pattern": pattern})
