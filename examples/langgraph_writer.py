"""A LangGraph graph that drafts and then shortens, under a spend cap."""

import asyncio

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from runyard_workers import Runtime, run_agent
from runyard_workers.frameworks.langgraph import LangGraphBackend

# Each call is held for its whole max_tokens, so keep that near what a reply needs.
model = ChatAnthropic(model="claude-sonnet-5-5", max_tokens=1000)


async def draft(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke(state["messages"])]}


async def shorten(state: MessagesState) -> MessagesState:
    request = HumanMessage("Now say that in one sentence.")
    return {"messages": [request, await model.ainvoke([*state["messages"], request])]}


graph = StateGraph(MessagesState).add_sequence([draft, shorten]).add_edge(START, "draft").compile()

runtime = Runtime()
runtime.add_backend(LangGraphBackend("writer", graph))


async def main() -> None:
    spec = {
        "prompt": "Why do trains have timetables?",
        "runtimeId": "writer",
        "agent": {"costCeilingUsd": 0.05},
    }
    result = await run_agent(spec, runtime)
    print(result.text if result.ok else f"The run ended: {result.error or result.kill_reason}")
    print(f"{result.usage.calls} model calls, {result.tokens_spent} tokens")


if __name__ == "__main__":
    asyncio.run(main())
