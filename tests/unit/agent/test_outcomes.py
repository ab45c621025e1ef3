"""Results, artifacts and every way of being killed, through `run_agent`."""

import re
import threading
from datetime import UTC, datetime

import pytest

from runyard import InvalidArgument, InvalidRun
from runyard_workers import AgentConfig, CostTracker, NullHook, ToolCall, run_agent, run_agent_mock
from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import spec

LONG = {"name": "long", "validator": "validateMessageLength", "params": {"minWords": 5}}


def sales(agent=None, outcome=None):
    return {
        "agent": {
            "id": "seller", "name": "Seller", "prompt": "You sell.", "strategyDescription": "Be direct.",
            "toolAccess": [], "costCeiling": 5000, "modelProvider": "claude", "modelId": "claude-sonnet-5-5",
            **(agent or {}),
        },
        "outcome": {
            "name": "interest", "description": "Write to {{company}}", "payoutAmount": 100, "maxAttempts": 3,
            "timeLimitMs": 60000, "successCriteria": [LONG], "failureReasons": ["Flattery"],
            **(outcome or {}),
        },
        "lead": {"email": "a@example.com", "company": "Acme", "companySize": 250, "role": "Director"},
    }  # fmt: skip


def now():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@pytest.mark.parametrize(
    "run",
    [
        sales(),
        sales({"costCeiling": 1000}, {"maxAttempts": 1}),
        sales({"modelProvider": "openai"}, {"timeLimitMs": 1000}),
    ],
)
async def test_a_mock_run_completes_with_an_artifact(run):
    before = now()
    result = await run_agent_mock(run)
    assert (result.agent_id, result.outcome_id, result.status, result.ok) == (
        "seller",
        "interest",
        "completed",
        True,
    )
    assert (result.attempts, result.kill_reason, result.payout) == (1, "success", 100)
    assert result.tokens_spent > 0
    assert result.duration_ms > 0
    [artifact] = result.artifacts
    assert (artifact.agent_id, artifact.outcome_id, artifact.attempt_number) == ("seller", "interest", 1)
    assert artifact.content == {
        "message": result.text, "targetEmail": "a@example.com", "targetCompany": "Acme",
        "targetCompanySize": 250, "targetRole": "Director",
    }  # fmt: skip
    assert before <= artifact.timestamp <= now()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", artifact.timestamp)
    assert "null" not in result.model_dump_json(exclude={"artifacts"})


async def test_with_no_key_the_run_is_killed_naming_the_variable():
    result = await run_agent(sales())
    assert (result.status, result.kill_reason) == ("killed", "error")
    assert result.error.startswith("Missing API key")
    assert "ANTHROPIC_API_KEY" in result.error


async def test_a_given_key_beats_the_environment_for_its_own_provider_only(provider):
    provider.script = [Reply(status=401), Reply("one two three four five")]
    fallbacks = [{"provider": "openai", "model": "gpt-6.2-sol"}]
    assert (await run_agent(sales({"fallbacks": fallbacks}), api_key="given")).ok
    assert [call.api_key for call in provider.calls] == ["given", provider.env["OPENAI_API_KEY"]]


async def test_the_model_is_shown_the_strategy_the_lead_and_what_to_avoid(provider):
    run = sales() | {"prompt": "{{a}} {{ company }} {{unknown}}", "input": {"a": "{{company}}"}}
    await run_agent(run)
    [call] = provider.calls
    assert call.system.startswith("You sell.\n\nBe direct.")
    assert "Flattery" in call.system
    assert call.prompt.startswith("{{company}} Acme {{unknown}}\n")
    assert "a@example.com" in call.prompt


async def test_a_signal_outranks_every_other_cause(provider):
    run = sales({"costCeiling": 1}, {"timeLimitMs": 0.001})
    result = await run_agent(run, api_key="key", on_kill_signal=lambda: True)
    assert (result.status, result.kill_reason, result.error) == ("killed", "competitor_won", None)
    assert (await run_agent(run)).kill_reason == "timeout"
    result = await run_agent(sales({"costCeiling": 1}))
    assert (result.kill_reason, result.exhausted_cap) == ("cost_exceeded", f"run:{result.run_id}")
    assert provider.calls == []


async def test_a_signal_ends_a_call_in_mid_stream(provider, runtime):
    provider.script = [Reply("kept lost", wait_for=threading.Event(), wait_after=1)]
    result = await run_agent(sales(), runtime, on_kill_signal=lambda: bool(runtime.data("text_delta")))
    assert (result.kill_reason, result.text.strip(), result.usage.estimated) == (
        "competitor_won",
        "kept",
        True,
    )
    provider.wait_until(lambda: provider.calls[0].client_closed)


async def test_the_attempt_limit_kills_and_keeps_the_artifacts(provider):
    provider.script = lambda call: Reply("Too short")
    result = await run_agent(sales())
    assert (result.kill_reason, result.attempts, result.payout, result.text) == (
        "attempts_exceeded",
        3,
        0,
        "Too short",
    )
    assert [artifact.attempt_number for artifact in result.artifacts] == [1, 2, 3]


async def test_the_ceiling_holds_over_many_attempts(provider):
    provider.script = lambda call: Reply("Too short")
    result = await run_agent(sales({"costCeiling": 900}, {"maxAttempts": 100}))
    assert result.kill_reason == "cost_exceeded"
    assert result.attempts > 2
    assert 600 < provider.bill.total_tokens == result.tokens_spent <= 900


async def test_a_loose_bound_does_not_refuse_affordable_work(provider):
    result = await run_agent(spec("word " * 2000, agent={"costCeiling": 3000}))
    assert result.ok
    assert len(provider.counts) == 1


async def test_model_params_cannot_lift_the_ceiling(provider):
    provider.script = [Reply(greedy=True)]
    await run_agent(spec(agent={"costCeiling": 500, "modelParams": {"max_tokens": 50_000}}))
    assert 0 < provider.bill.total_tokens <= 500


async def test_a_usd_ceiling_needs_a_price(provider, runtime):
    run = spec(model="home-made", agent={"costCeilingUsd": 1})
    assert "set_price('home-made'" in (await run_agent(run, runtime)).error
    assert provider.calls == []
    runtime.set_price("home-made", input=1, output=2)
    bill = (await run_agent(run, runtime)).cost_usd
    assert bill == pytest.approx((provider.bill.input_tokens + 2 * provider.bill.output_tokens) / 1e6)


@pytest.mark.parametrize(
    ("reply", "agent", "check"),
    [
        (Reply("No.", refusal=True), {}, "refusal"),
        (Reply(greedy=True), {"maxTokens": 20}, "maxTokens"),
        (Reply('{"n": "x"}'), {"outputSchema": {"properties": {"n": {"type": "integer"}}}}, "outputSchema"),
        (Reply(tool_calls=[ToolUse("nothing")]), {"maxTurns": 1}, "maxTurns"),
    ],
)
async def test_a_flawed_reply_fails_its_attempt_and_the_model_is_told(provider, reply, agent, check):
    provider.script = [reply, Reply('{"n": 1}')]
    result = await run_agent(spec(agent=agent, outcome={"maxAttempts": 2}))
    assert (result.ok, result.attempts) == (True, 2)
    assert [(c.name, c.passed) for c in result.artifacts[0].checks] == [(check, False)]
    assert check in provider.calls[1].last_user_text


async def test_own_validators_give_reasons(provider, runtime):
    verdicts = iter([False, "Say please.", ZeroDivisionError("bug"), True])

    @runtime.validator
    async def polite(artifact, params, ctx):
        assert (params, ctx.run.prompt, artifact.content["message"]) == ({"x": 1}, "Hello", "Hi")
        if isinstance(verdict := next(verdicts), Exception):
            raise verdict
        return verdict

    provider.script = lambda call: Reply("Hi")
    outcome = {"maxAttempts": 4, "successCriteria": [{"validator": "polite", "params": {"x": 1}}]}
    result = await run_agent(spec(outcome=outcome), runtime)
    assert [artifact.checks[0].reason for artifact in result.artifacts] == [
        "The criterion was not met.", "Say please.", "The validator failed: ZeroDivisionError: bug", None,
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("fields", "known"),
    [
        ({"agent": {"toolAccess": ["serch"]}}, "search"),
        ({"agent": {"fallbacks": [{"provider": "opnai", "model": "m"}]}}, "openai-chat"),
        ({"outcome": {"successCriteria": [{"validator": "nope"}]}}, "validateRegex"),
        ({"outcome": {"successCriteria": [LONG | {"params": {"minWord": 1}}]}}, "minWords"),
        ({"runtimeId": "other"}, "agent"),
        ({"provider": "antropic"}, "anthropic"),
        ({"model": None}, "model"),
    ],
)
async def test_an_unknown_name_ends_the_run_before_any_call(provider, runtime, fields, known):
    runtime.tool(name="search")(lambda: "")
    result = await run_agent(spec() | fields, runtime)
    assert (result.kill_reason, provider.calls) == ("error", [])
    assert known in result.error


async def test_shared_budgets_are_not_silently_ignored():
    with pytest.raises(InvalidRun, match="Client"):
        await run_agent(spec(budgets=["acme"]))


async def test_the_null_hook():
    hook, agent = NullHook(), AgentConfig(prompt="As it is.")
    calls = [ToolCall(id=str(n), name="any", arguments={}) for n in range(2)]
    assert (hook.tools(agent), await hook.dispatch(agent, calls)) == ([], ["", ""])
    assert hook.enrich_prompt(agent) == "As it is."
    assert (await run_agent(spec(provider="mock"), hook)).ok


def test_the_cost_tracker():
    tracker = CostTracker("agent", 200)
    tracker.record_usage(50)
    assert (tracker.remaining_budget, tracker.budget_usage_percent, tracker.is_over_budget) == (
        150,
        25,
        False,
    )
    tracker.record_usage(150)
    assert not tracker.is_over_budget
    tracker.record_usage(1)
    assert (tracker.remaining_budget, tracker.is_over_budget) == (0, True)
    with pytest.raises(InvalidArgument):
        tracker.record_usage(-1)
