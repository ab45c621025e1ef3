"""The attempt loop."""

from collections.abc import Callable

from runyard_shared.wire.journal import Entry
from runyard_shared.wire.messages import Message
from runyard_shared.wire.result import Artifact
from runyard_workers.agent import prompts
from runyard_workers.agent.caller import Caller
from runyard_workers.agent.compaction import Compactor
from runyard_workers.agent.judging import judge
from runyard_workers.agent.metering import CostExceeded
from runyard_workers.agent.plan import Plan
from runyard_workers.agent.state import RunState
from runyard_workers.agent.tool_step import ToolStep
from runyard_workers.agent.turn import Turns
from runyard_workers.context import RunContext
from runyard_workers.models.call import ModelError
from runyard_workers.protocols import Ending, Host, NewMail


class AgentLoop:
    def __init__(
        self, plan: Plan, host: Host, state: RunState, caller: Caller, context: Callable[[str], RunContext]
    ) -> None:
        self._plan = plan
        self._host = host
        self._state = state
        self._context = context
        self._turns = Turns(plan, host, state, caller)
        self._compactor = Compactor(plan, host, state, caller, context)
        self._tools = ToolStep(plan, host, state, context)

    async def run(self) -> Ending:
        """Goes on from wherever the journal stands, so it also resumes, and answers late steering."""
        if self._state.attempt == 0:
            self._open()
        while True:
            if self._state.conversation.unanswered:
                await self._tools.run()
            self._take_steering()
            reply = self._last_word()
            if reply is None:
                await self._turn()
            elif ending := self._conclude(await judge(self._plan, self._state.attempt, reply, self._context)):
                return ending

    def abandon_call(self) -> None:
        """The run is moving, and the call in flight will be made again elsewhere."""
        self._turns.retract()

    async def _turn(self) -> None:
        await self._compactor.before_turn()
        try:
            await self._turns.take()
        except NewMail:
            pass
        except ModelError as error:
            if not self._turns.can_mend(error):
                raise
            self._turns.retract()
            await self._compactor.after_overflow(error)

    def _open(self) -> None:
        run = self._plan.run
        if not self._state.messages:
            for said in run.history or ():
                self._state.record(
                    Entry(kind="history", message=Message(role=said.role, content=said.content))
                )
        self._begin_attempt(Entry(kind="prompt", message=prompts.opening_message(run)))

    def _begin_attempt(self, entry: Entry) -> None:
        self._state.record(entry)
        self._host.journal.begin_attempt(self._state.attempt)
        self._host.journal.emit("lifecycle", "attempt_started", {"attempt": self._state.attempt})

    def _take_steering(self) -> None:
        for text in self._host.inbox.take():
            self._state.record(Entry(kind="steering", message=Message(role="user", content=text)))
            self._host.journal.emit("lifecycle", "steered", {"text": text})

    def _last_word(self) -> Entry | None:
        """The reply that ends this attempt, if there is one yet."""
        state, reply = self._state, self._state.last_reply
        if reply is None or reply.message is None:
            return None
        # A model whose tool call was cut off is told so, once, before that costs it the attempt.
        goes_on = reply.stop == "tool_use" or (reply.stop == "max_tokens" and state.cut_offs_in_a_row == 1)
        if reply.message.tool_calls and goes_on and state.turns < self._plan.agent.max_turns:
            return None
        return reply

    def _conclude(self, artifact: Artifact) -> Ending | None:
        """None if another attempt follows."""
        run, journal = self._plan.run, self._host.journal
        passed = all(check.passed for check in artifact.checks)
        ceiling, spent = self._plan.agent.cost_ceiling, self._host.meter.tokens_spent
        over_budget = ceiling is not None and (spent > ceiling if passed else spent >= ceiling)
        if passed and not over_budget:
            text, output = artifact.content["message"], artifact.content.get("output")
            return Ending("success", text, output, artifact=artifact, yields_to_steering=True)
        journal.add_artifact(artifact)
        if not passed:
            checks = [check.to_wire() for check in artifact.checks]
            journal.emit(
                "lifecycle", "attempt_failed", {"attempt": artifact.attempt_number, "checks": checks}
            )
        if over_budget:
            raise CostExceeded(f"run:{run.run_id}", "is used up")
        if artifact.attempt_number < run.outcome.attempts_for(self._plan.agent):
            self._begin_attempt(Entry(kind="feedback", message=prompts.feedback_message(artifact.checks)))
            return None
        reasons = " ".join(f"{check.name}: {check.reason}" for check in artifact.checks if not check.passed)
        error = f"Attempt {artifact.attempt_number} was the last, and it failed. {reasons}"
        return Ending("attempts_exceeded", error=error, error_code="attempts_exceeded")
