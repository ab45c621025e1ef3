import copy
import json
import re
import uuid
from pathlib import Path

import pytest
import yaml
from pydantic.alias_generators import to_snake

from runyard_shared.errors import InvalidRun
from runyard_shared.wire.prepare import decode_run, fingerprint, prepare, prepare_encoded
from runyard_shared.wire.spec import AgentConfig, Outcome, RunSpec

FIXTURES = Path(__file__).parents[2] / "fixtures"
KEY = "sk-ant-api03-never-shown-in-a-message"
FULL = {
    "prompt": "Hi",
    "input": {"a": [1]},
    "lead": {"email": "a@example.com"},
    "attachments": [{"mediaType": "image/png", "data": "aGk="}],
    "history": [{"role": "user", "content": "Earlier"}],
    "runId": "r",
    "runtimeId": "other",
    "agentId": "a",
    "sessionId": "s",
    "sessionKey": "k",
    "onBusy": "reject",
    "sessionFile": "s.jsonl",
    "workspaceDir": "w",
    "agentDir": "d",
    "filesystemMode": "disk",
    "files": {"a/b.txt": ""},
    "provider": "mock",
    "model": "m",
    "timeoutMs": 1.5,
    "expiresInMs": 9,
    "deliveryPolicy": {
        "emitToolResult": False,
        "emitToolOutput": True,
        "trackHasReplied": True,
        "bridgeReplyOperation": False,
    },
    "runParams": {"a": None},
    "config": [],
    "agent": {
        "id": "i",
        "name": "n",
        "prompt": "p",
        "strategyDescription": "s",
        "toolAccess": ["get_*"],
        "skills": ["s"],
        "costCeiling": 0,
        "costCeilingUsd": 0.5,
        "modelProvider": "openai",
        "modelId": "g",
        "fallbacks": [{"provider": "p", "model": "m"}],
        "maxTokens": 1,
        "temperature": 0,
        "maxTurns": 2,
        "outputSchema": {},
        "contextWindow": 3,
        "compaction": {"algorithm": "other", "triggerRatio": 1},
        "modelParams": {"top_p": 1},
    },
    "outcome": {
        "name": "n",
        "description": "d",
        "payoutAmount": 2.5,
        "maxAttempts": 1,
        "timeLimitMs": 7,
        "successCriteria": [{"name": "c", "validator": "v", "params": {"a": 1}}],
        "failureReasons": ["f"],
    },
    "budgets": ["b"],
    "queue": "q",
    "priority": "low",
    "delayMs": 8,
    "labels": {"a": "b"},
    "traceparent": "00-ab-cd-01",
    "webhookUrl": "https://example.com/hook",
}
SPECS = [
    FULL,
    {"prompt": "Hi"},
    {"prompt": "Hi", "agent": {"outputSchema": {"type": "object"}}},
    json.loads((FIXTURES / "prepared-run.json").read_text()),
    yaml.safe_load((FIXTURES / "qualify-lead.yaml").read_text()),
]


def test_every_default():
    run = prepare({"prompt": "Hi", "agent": {}})
    assert run.run_id != prepare({"prompt": "Hi"}).run_id
    assert run.to_wire() == {
        "prompt": "Hi",
        "runId": run.run_id,
        "runtimeId": "agent",
        "agentId": "default",
        "sessionId": run.run_id,
        "sessionKey": run.run_id,
        "onBusy": "enqueue",
        "sessionFile": f"redis:{run.run_id}",
        "workspaceDir": ".",
        "filesystemMode": "vfs-only",
        "timeoutMs": 600_000,
        "expiresInMs": 30 * 24 * 3600 * 1000,
        "deliveryPolicy": {
            "emitToolResult": True,
            "emitToolOutput": False,
            "trackHasReplied": False,
            "bridgeReplyOperation": True,
        },
        "agent": {
            "toolAccess": [],
            "skills": [],
            "fallbacks": [],
            "maxTokens": 8192,
            "maxTurns": 50,
            "compaction": {"algorithm": "summary", "triggerRatio": 0.8},
            "modelParams": {},
        },
        "outcome": {"payoutAmount": 0, "maxAttempts": 1, "successCriteria": [], "failureReasons": []},
        "budgets": [],
        "queue": "runyard",
        "priority": "normal",
        "delayMs": 0,
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"prompt": None, "outcome": {"description": "Do it"}}, {"prompt": "Do it"}),
        ({"sessionId": "s"}, {"sessionKey": "s", "sessionFile": "redis:s"}),
        (
            {"agent": {"id": "a", "provider": "p", "model": "m"}},
            {"agentId": "a", "provider": "p", "model": "m"},
        ),
        ({"outcome": {"timeLimitMs": 900_000}}, {"timeoutMs": 900_000}),
        ({"outcome": {"timeLimitMs": 5}, "timeoutMs": 9}, {"timeoutMs": 5}),
        ({"outcome": {"timeLimitMs": 9}, "timeoutMs": 5}, {"timeoutMs": 5}),
        ({"queue": None, "outcome": None, "timeout_ms": None}, {"queue": "runyard", "timeoutMs": 600_000}),
    ],
)
def test_defaults_that_follow_other_fields(given, expected):
    assert prepare({"prompt": "Hi", **given}).to_wire().items() >= expected.items()


def test_an_output_schema_gives_two_attempts_unless_a_number_was_chosen():
    agent = AgentConfig(output_schema={})
    assert prepare(RunSpec(prompt="Hi", agent=agent)).outcome.max_attempts == 2
    assert (
        prepare(RunSpec(prompt="Hi", agent=agent, outcome=Outcome(max_attempts=1))).outcome.max_attempts == 1
    )
    for outcome, attempts in (({}, 2), ({"maxAttempts": 1}, 1)):
        stored = prepare_encoded(prepare({"prompt": "Hi", "outcome": outcome}))[1]
        assert decode_run(stored).outcome.attempts_for(agent) == attempts


def test_the_default_run_id_yields_to_a_given_one():
    assert prepare_encoded({"prompt": "Hi"}, "task")[0].session_id == "task"
    assert prepare_encoded({"prompt": "Hi", "runId": "mine"}, "task")[0].run_id == "mine"


def snake(value):
    if isinstance(value, dict):
        return {to_snake(key): snake(item) for key, item in value.items()}
    return [snake(item) for item in value] if isinstance(value, list) else value


def test_every_field_is_kept_in_either_spelling():
    for spec in (FULL, snake(FULL), RunSpec(**FULL), RunSpec(**snake(FULL))):
        assert json.loads(prepare_encoded(spec)[1]) == FULL


@pytest.mark.parametrize("spell", [dict, snake])
def test_the_clearer_agent_names(spell):
    given = spell({"systemPrompt": "p", "tokenCeiling": 5, "provider": "openai", "model": "m"})
    agent = prepare({"prompt": "Hi", "agent": given}).agent
    assert (agent.prompt, agent.cost_ceiling, agent.model_provider, agent.model_id) == ("p", 5, "openai", "m")


def test_a_model_takes_the_same_values_as_a_dict():
    given = {"prompt": "Hi", "run_id": uuid.UUID(int=1), "workspace_dir": Path("w"), "budgets": ("b",)}
    assert prepare(RunSpec(**given)) == prepare(given)


@pytest.mark.parametrize("spec", SPECS)
def test_prepare_is_idempotent(spec):
    run, stored = prepare_encoded(spec)
    for again in (run, run.to_wire(), json.loads(stored), decode_run(stored)):
        assert prepare(again) == run
        assert fingerprint(prepare(again)) == fingerprint(run)
    assert decode_run(stored) == run
    assert prepare_encoded(run)[1] == stored


@pytest.mark.parametrize("spec", [*SPECS, *(RunSpec(**spec) for spec in SPECS)])
def test_prepare_neither_changes_nor_shares_its_argument(spec):
    before = copy.deepcopy(spec)
    run = prepare(spec)
    run.budgets.append("more")
    run.outcome.failure_reasons.append("more")
    (run.input or {}).get("a", []).append("more")
    assert spec == before


def test_the_fingerprint_tells_specs_apart_by_meaning():
    def of(**fields):
        return fingerprint(prepare({"prompt": "Hi", "runId": "r", **fields}))

    assert of(input={"a": 1, "b": 2}) == of(input={"b": 2, "a": 1}, priority="normal", outcome={})
    values = [None, 0, False, "", [], {}, {"a": None}, 1, True, "1", 2**70, 2**70 + 1, [1, 2], [2, 1]]
    assert len({of(runParams=value) for value in values}) == len(values)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": None}, "prompt is required"),
        ({"prompt": " \n"}, "prompt must not be blank"),
        ({"prompt": 3}, "prompt must be a valid string"),
        ({"promt": "x"}, "promt is not a known field. Did you mean 'prompt'?"),
        ({"agent": {"max_token": 1}}, "agent.max_token is not a known field. Did you mean 'maxTokens'?"),
        ({"outcome": {"successCriteria": [{"validator": "v", "param": {}}]}}, "[0].param is not a known"),
        ({"zzz": 1}, "Known: prompt, input"),
        ({"runId": "a", "run_id": "b"}, "given twice"),
        ({"agent": {"prompt": "a", "systemPrompt": "b"}}, "given twice"),
        ({"runId": "a\nb"}, "runId must have at most 512 characters, and no control"),
        ({"priority": "urgent"}, "priority must be 'high', 'normal' or 'low', not 'urgent'"),
        ({"queue": "runyard:runs"}, "queue must be"),
        ({"input": [1]}, "input must be an object, not list"),
        ({"budgets": "acme"}, "budgets must be a valid list"),
        ({"delayMs": -1}, "delayMs must be"),
        ({"delayMs": 5, "expiresInMs": 5}, "delayMs must be less than expiresInMs"),
        ({"deliveryPolicy": {"emitToolOutput": 1}}, "deliveryPolicy.emitToolOutput must be a valid boolean"),
        ({"outcome": {"maxAttempts": 0}}, "outcome.maxAttempts must be"),
        ({"agent": {"costCeiling": True}}, "agent.costCeiling must be"),
        ({"agent": {"costCeilingUsd": 10**400}}, "agent.costCeilingUsd must be"),
        ({"agent": {"outputSchema": {"type": "text"}}}, "agent.outputSchema must be a valid JSON Schema"),
        ({"agent": {"outputSchema": {"pattern": "a{99999999999}"}}}, "agent.outputSchema must be a valid"),
        ({"attachments": [{"mediaType": "image/png", "data": "é"}]}, "attachments[0].data must be base64"),
        ({"files": {"a": "", "./a/b": ""}}, "files must not have 'a' as a file and as the folder of 'a/b'"),
        ({"files": {"../x": ""}}, "files['../x'] must be a relative path"),
        ({"webhookUrl": "ftp://example.com"}, "webhookUrl must be"),
    ],
)
def test_a_refusal_names_the_field_and_the_fix(given, message):
    with pytest.raises(InvalidRun, match=re.escape(message)):
        prepare({"prompt": "Hi", **given})


@pytest.mark.parametrize("spec", [None, "Hi", [{"prompt": "Hi"}]])
def test_a_spec_is_an_object(spec):
    with pytest.raises(InvalidRun, match="must be an object"):
        prepare(spec)


def test_a_message_stays_short():
    with pytest.raises(InvalidRun, match="990 more problems") as raised:
        prepare({"prompt": "Hi"} | {f"{n}{'x' * 1000}": 1 for n in range(1000)})
    assert len(str(raised.value)) < 10_000


@pytest.mark.parametrize("build", [prepare, lambda spec: RunSpec(**spec)])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"apiKey": KEY}, "apiKey is refused.*add_provider"),
        ({"agent": {"api_key": KEY}}, "agent.api_key is refused.*add_provider"),
        ({"token": KEY}, "not a known field"),
        ({"priority": KEY}, "priority must be"),
        ({"onBusy": {"apiKey": KEY}}, "onBusy must be"),
        ({"agent": KEY}, "must be an object"),
    ],
)
def test_no_message_repeats_a_key(build, given, message):
    with pytest.raises(InvalidRun, match=message) as raised:
        build({"prompt": "Hi", **given})
    assert "sk-ant" not in f"{raised.value} {raised.value.__context__}"


@pytest.mark.parametrize("given", [{"promt": None}, {"apiKey": None}, {"agent": {"modle": None}}])
def test_an_unknown_field_is_refused_even_when_null(given):
    assert prepare({"prompt": "Hi", "agent": {"system_prompt": None, "maxTokens": None}})
    with pytest.raises(InvalidRun, match=r"not a known field|is refused"):
        prepare({"prompt": "Hi", **given})
