"""Tools in the loop, and what is published about them."""

import asyncio
import contextlib
import sys

import pytest

from runyard import ConfigurationError
from runyard_workers import Hook, RunContext, ToolDefinition, ToolError, run_agent
from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import MODELS, spec


def calling(*calls, **options):
    return [Reply(tool_calls=[ToolUse(*call) for call in calls], **options), Reply("done")]


async def test_every_failure_goes_back_to_the_model_in_order(provider, runtime):
    @runtime.tool
    async def fail(how: str) -> str:
        if how == "exit":
            sys.exit(1)
        raise {
            "bug": KeyError("k"),
            "cancel": asyncio.CancelledError(),
            "told": ToolError("No such ticket."),
        }[how]

    runtime.tool(name="hidden")(lambda: pytest.fail("outside toolAccess"))
    provider.script = calling(
        *(("fail", {"how": how}) for how in ("bug", "exit", "cancel", "told", 5)), ("hidden",)
    )
    assert (await run_agent(spec(agent={"toolAccess": ["fa*"]}), runtime)).ok
    expected = ["KeyError", "SystemExit", "CancelledError", "No such ticket.", "how", "Unknown tool 'hidden'"]
    assert all(part in text for part, text in zip(expected, provider.calls[1].tool_results, strict=True))
    assert provider.calls[0].tools == ["fail"]
    assert all(result["isError"] for result in runtime.data("tool_result"))


@pytest.mark.parametrize("api", MODELS)
@pytest.mark.parametrize("fault", ["cut_tool_arguments", "cut_tool_arguments_normal_stop"])
async def test_a_call_with_cut_off_arguments_is_not_run(provider, runtime, api, fault):
    ran = []
    runtime.tool(name="pay")(lambda to="anyone": ran.append(to))
    provider.script = calling(("pay", {"to": "a rather long name"}), fault=fault)
    assert (await run_agent(spec(provider=api), runtime)).ok
    assert ran == []
    assert "cut off" in provider.calls[1].tool_results[0]


@pytest.mark.parametrize("quirk", ["stop_for_tools", "no_index", "index_zero"])
async def test_a_compatible_servers_odd_tool_calls_all_run(provider, runtime, quirk):
    runtime.tool(name="double")(lambda n: n * 2)
    provider.script = calling(("double", {"n": 1}), ("double", {"n": 2}), quirk=quirk)
    await run_agent(spec(provider="openai-chat"), runtime)
    assert provider.calls[1].tool_results == ["2", "4"]


@pytest.mark.parametrize(("idempotent", "starts"), [(True, 2), (False, 1)])
async def test_a_timed_out_call_is_repeated_only_if_idempotent(provider, runtime, idempotent, starts):
    keys = []

    @runtime.tool(idempotent=idempotent, timeout=0.02)
    async def hang(ctx: RunContext):
        keys.append(ctx.idempotency_key)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "too late"

    provider.script = calling(("hang",))
    await run_agent(spec(), runtime)
    assert (len(keys), len(set(keys))) == (starts, 1)
    assert ("outcome is unknown" in provider.calls[1].tool_results[0]) != idempotent


async def test_a_tool_that_ignores_cancellation_cannot_hold_up_a_kill(provider, runtime):
    reasons, release = [], asyncio.Event()

    @runtime.tool
    async def stubborn(ctx: RunContext):
        reasons.append(await ctx.signal.wait())
        try:
            await release.wait()
        except asyncio.CancelledError:
            await release.wait()

    provider.script = calling(("stubborn",))
    result = await run_agent(spec(), runtime, on_kill_signal=lambda: bool(runtime.data("tool_call")))
    release.set()
    assert (result.kill_reason, reasons) == ("competitor_won", ["competitor_won"])


@pytest.mark.parametrize(
    ("policy", "published"),
    [
        ({}, [{"name": "secret", "isError": False}]),
        ({"emitToolOutput": True}, [{"name": "secret", "isError": False, "output": "1234"}]),
        ({"emitToolResult": False, "emitToolOutput": True}, []),
    ],
)
async def test_the_delivery_policy_changes_events_and_not_the_models_view(
    provider, runtime, policy, published
):
    runtime.tool(name="secret")(lambda: "1234")
    provider.script = calling(("secret",))
    await run_agent(spec(deliveryPolicy=policy), runtime)
    assert [{k: v for k, v in data.items() if k != "id"} for data in runtime.data("tool_result")] == published
    assert len(runtime.data("tool_call")) == len(published)
    assert runtime.data("has_replied") == []
    assert provider.calls[1].tool_results == ["1234"]


async def test_has_replied_is_published_once_and_tools_have_their_own_streams(provider, runtime):
    @runtime.tool
    async def work(ctx: RunContext):
        await ctx.emit("progress", {"done": 1})
        await ctx.emit("final", {})

    provider.script = calling(("work",), text="Working.")
    await run_agent(spec(deliveryPolicy={"trackHasReplied": True}), runtime)
    assert (runtime.data("has_replied"), runtime.data("progress")) == ([{}], [{"done": 1}])
    assert [event.stream for event in runtime.events].count("final") == 1


async def test_a_hook_of_ones_own(provider):
    class Shouting(Hook):
        def tools(self, agent):
            return [ToolDefinition(name="shout")]

        async def dispatch(self, agent, calls, ctx=None):
            return [call.arguments["text"].upper() for call in calls]

        def enrich_prompt(self, config):
            return f"{config.prompt} Loudly."

        def on_event(self, event):
            raise RuntimeError("an observer's bug")

    provider.script = calling(("shout", {"text": "hi"}))
    assert (await run_agent(spec(agent={"prompt": "Speak."}), Shouting())).ok
    assert (provider.calls[1].system, provider.calls[1].tool_results) == ("Speak. Loudly.", ["HI"])


async def test_a_result_that_fails_while_it_is_read_is_an_error(provider, runtime):
    runtime.tool(name="rows")(lambda: {"rows": map(int, "12x4")})
    provider.script = calling(("rows",))
    await run_agent(spec(), runtime)
    assert runtime.data("tool_result")[0]["isError"]


@pytest.mark.parametrize(
    "predicate",
    [
        True,
        lambda amount: amount > 9,
        lambda a: a["amount"] > 9,
        lambda **a: a["amount"] > 9,
        lambda: 1 / 0,
        lambda amount, ten=10: amount == ten,
        lambda misnamed: misnamed == 10,
    ],
)
async def test_with_nobody_to_ask_a_call_that_needs_approval_is_not_run(provider, runtime, predicate):
    @runtime.tool(needs_approval=predicate)
    def pay(amount: int = 10):
        pytest.fail("not approved")

    provider.script = calling(("pay",))
    await run_agent(spec(), runtime)
    assert "nobody to ask" in provider.calls[1].tool_results[0]


async def test_a_sub_run_in_memory_is_under_the_parents_ceiling(provider, runtime):
    @runtime.tool
    async def delegate(ctx: RunContext):
        return (await ctx.run_child({"prompt": "child"})).kill_reason

    provider.script = lambda call: Reply(greedy=True) if call.prompt == "child" else calling(("delegate",))[0]
    result = await run_agent(spec(agent={"costCeiling": 3000}), runtime)
    assert result.kill_reason == "cost_exceeded"
    assert 2900 < result.tokens_spent == provider.bill.total_tokens <= 3000


def test_a_predicate_that_names_an_unknown_argument_is_refused(runtime):
    with pytest.raises(ConfigurationError, match="'whom'"):
        runtime.tool(name="pay", needs_approval=lambda amount, whom: True)(lambda amount, to: None)
