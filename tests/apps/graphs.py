"""LangGraph graphs whose nodes leave a trace, and wait for a file, in the run's `traces` directory."""

import asyncio
import operator
import time
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_config
from langgraph.graph import START, StateGraph

from runyard_workers import Runtime
from runyard_workers.frameworks.langgraph import LangGraphBackend


def extend(steps, batches):
    return [*steps, *(step for batch in batches for step in batch)]


class Steps(TypedDict):
    traces: str
    steps: Annotated[list, operator.add]
    deltas: Annotated[list, DeltaChannel(extend)]


class Inner(TypedDict):
    traces: str
    last: str


def trace(state, name):
    with Path(state["traces"], "trace").open("a") as file:
        file.write(f"{name}\n")
    with Path(state["traces"], "keys").open("a") as file:
        file.write(f"{get_config()['configurable']['ctx'].idempotency_key}\n")


def is_shut(state, name):
    return Path(state["traces"], f"{name}.shut").exists()


def step(name):
    async def node(state):
        trace(state, name)
        while is_shut(state, name):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return {"steps": [name], "deltas": [name], "last": name}

    return name, node


def sync_step(name):
    def node(state):
        trace(state, name)
        while is_shut(state, name):
            time.sleep(0.01)
        return {"last": name}

    return name, node


def sequence(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0]).compile()


inner = sequence(Inner, step("inner_1"), step("inner_2"))
sync_inner = sequence(Inner, sync_step("sync_1"), sync_step("sync_2"))


async def nested(state):
    return {"steps": [(await inner.ainvoke({"traces": state["traces"]}))["last"]]}


def sync_nested(state):
    return {"steps": [sync_inner.invoke({"traces": state["traces"]})["last"]]}


builder = StateGraph(Steps).add_node(*step("first")).add_node(*step("last")).add_edge(START, "first")
for name, node in (step("quick"), ("nested", nested), ("sync_nested", sync_nested)):
    builder.add_node(name, node).add_edge("first", name)
builder.add_edge(["quick", "nested", "sync_nested"], "last")


runtime = Runtime()
runtime.add_backend(LangGraphBackend("steps", builder.compile()))
