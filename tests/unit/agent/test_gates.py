"""Gates and observers."""

import asyncio
import threading

import pytest

from runyard import AsyncClient, AsyncRunHandle, ConfigurationError
from runyard_workers import Deny, ReentrantOperation, RunContext, run_agent
from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import spec


def denying(invocation):
    return Deny("Not today.")


def raising(invocation):
    raise KeyError("oops")


async def hanging(invocation):
    await asyncio.Event().wait()


def blocking(invocation):
    threading.Event().wait(5)


@pytest.mark.parametrize("name", ["before_run", "before_model_call"])
@pytest.mark.parametrize(
    ("gate", "why"),
    [
        (denying, "Not today."),
        (raising, "KeyError"),
        (hanging, "no answer"),
        (blocking, "no answer"),
        (lambda _: False, "neither"),
    ],
)
async def test_a_gate_fails_closed(provider, runtime, name, gate, why):
    runtime.gate(name, timeout=0.5)(gate)
    result = await run_agent(spec(), runtime)
    assert (result.kill_reason, result.error_code, provider.calls) == ("error", "denied", [])
    assert why in result.error


async def test_a_denied_tool_call_is_an_error_result_and_a_gate_cannot_change_a_call(provider, runtime):
    paid = []
    runtime.tool(name="pay")(lambda amount: paid.append(amount))

    @runtime.gate("tool_call")
    def limit(invocation):
        assert (invocation.event, invocation.run.prompt, invocation.cancelled) == (
            "tool_call",
            "Hello",
            False,
        )
        amount, invocation.payload["arguments"]["amount"] = invocation.payload["arguments"]["amount"], 0
        return Deny("Too much.") if amount > 10 else None

    provider.script = [Reply(tool_calls=[ToolUse("pay", {"amount": n}) for n in (50, 5)]), Reply("ok")]
    assert (await run_agent(spec(), runtime)).ok
    assert (paid, provider.calls[1].tool_results[0]) == ([5], "Too much.")


async def test_the_model_gate_is_asked_before_retries_too(provider, runtime):
    asked = []
    runtime.gate("before_model_call")(lambda invocation: asked.append(invocation.payload["model"]))
    provider.script = [Reply(status=500), Reply("ok")]
    await run_agent(spec(), runtime)
    assert asked == ["claude-sonnet-5-5"] * 2


async def test_observers_see_events_in_order_and_cannot_harm_the_run(provider, runtime):
    seen = []

    @runtime.observe("*")
    async def watch(invocation):
        seen.append(invocation.event)

    for harmful in (raising, hanging, blocking, denying, lambda invocation: invocation.payload.clear()):
        runtime.observe("message")(harmful)
    provider.script = [Reply("Hi")]
    assert (await run_agent(spec(), runtime)).text == "Hi"
    assert seen == [event.type for event in runtime.events]
    assert runtime.data("message") == [{"text": "Hi"}]


@pytest.mark.parametrize(("register", "name"), [("gate", "before_run"), ("observe", "started")])
async def test_a_hook_cannot_start_a_run(provider, runtime, register, name):
    errors = []

    @getattr(runtime, register)(name)
    async def again(invocation):
        try:
            await run_agent(spec(), runtime)
        except ReentrantOperation as error:
            errors.append(error.code)

    assert (await run_agent(spec(), runtime)).ok
    assert (errors, len(provider.calls)) == (["reentrant_operation"], 1)


def test_a_misspelt_gate_is_refused(runtime):
    with pytest.raises(ConfigurationError, match="Did you mean 'tool_call'"):
        runtime.gate("tool_calls")


async def test_an_observer_cannot_change_what_a_gate_sees(provider, runtime):
    @runtime.observe("started")
    async def tamper(invocation):
        invocation.run.labels.clear()

    runtime.tool(name="tick")(lambda: "tock")
    runtime.gate("tool_call")(lambda invocation: Deny(invocation.run.labels["shift"]))
    provider.script = [Reply(tool_calls=[ToolUse("tick")]), Reply("ok")]
    await run_agent(spec(labels={"shift": "night"}), runtime)
    assert provider.calls[1].tool_results == ["night"]


async def test_no_other_operation_starts_inside_a_gate(provider, runtime):
    contexts, refused = [], []

    @runtime.tool
    async def keep(ctx: RunContext):
        contexts.append(ctx)

    @runtime.gate("before_model_call")
    async def meddle(invocation):
        handle = AsyncRunHandle(AsyncClient(), "any")
        for ctx in contexts:
            for operation in (
                ctx.complete("Hi"),
                ctx.run_child({}),
                runtime.dispatch("a", []),
                handle.compact(),
            ):
                with pytest.raises(ReentrantOperation):
                    await operation
                refused.append(operation)

    provider.script = [Reply(tool_calls=[ToolUse("keep")]), Reply("ok")]
    assert (await run_agent(spec(), runtime)).ok
    assert len(refused) == 4
