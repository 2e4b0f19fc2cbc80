"""LangChain agents. They hold no tracing code: the environment turns that on.

Usage: agents.py KIND THREAD PROMPT...
"""

import sys
import time
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.runnables import Runnable
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

import script
from tools import TOOLS

Agent = Runnable[Any, Any]

MODEL = ChatOpenAI(model="scripted-1")


def on_call_agent(
    tools: list[Callable[..., str]], *middleware: AgentMiddleware[Any, Any, Any]
) -> Agent:
    return create_agent(
        MODEL,
        tools,
        system_prompt=script.SYSTEM_PROMPT,
        middleware=middleware,
        checkpointer=InMemorySaver(),
    )


def plain() -> Agent:
    return on_call_agent(TOOLS)


def summarising() -> Agent:
    summariser = SummarizationMiddleware(
        MODEL,
        trigger=("messages", 12),
        keep=("messages", 4),
        summary_prompt=script.SUMMARY.prompt + "\n\n{messages}",
    )
    return on_call_agent(TOOLS, summariser)


def nested() -> Agent:
    investigator: Agent = create_agent(
        MODEL, TOOLS, system_prompt="Investigate one question and report back.", name="investigator"
    )

    def delegate(question: str) -> str:
        """Hand a question to an investigator, who can read the production systems."""
        return str(investigator.invoke({"messages": [HumanMessage(question)]})["messages"][-1].text)

    return on_call_agent([delegate])


class Branches(MessagesState):
    """The shared history, and each branch's own continuation of it."""

    slow: list[AnyMessage]
    quick: list[AnyMessage]


def branching() -> Agent:
    """One call, two overlapping calls, and a join. The branch that starts first ends last."""

    def ask(history: list[AnyMessage], prompt: str) -> list[AnyMessage]:
        messages = [*history, HumanMessage(prompt)]
        return [*messages, MODEL.invoke(messages)]

    def plan(state: Branches) -> dict[str, object]:
        return {"messages": [MODEL.invoke(state["messages"])]}

    def slow(state: Branches) -> dict[str, object]:
        return {"slow": ask(state["messages"], script.SLOW_BRANCH.prompt)}

    def quick(state: Branches) -> dict[str, object]:
        time.sleep(0.2)
        return {"quick": ask(state["messages"], script.QUICK_BRANCH.prompt)}

    def join(state: Branches) -> dict[str, object]:
        return {"messages": ask(state["slow"], f"{script.JOIN.prompt} {state['quick'][-1].text}")}

    graph = StateGraph(Branches)
    for node in (plan, slow, quick, join):
        graph.add_node(node)
    graph.add_edge(START, "plan").add_edge("plan", "slow").add_edge("plan", "quick")
    graph.add_edge(["slow", "quick"], "join")
    return graph.compile(checkpointer=InMemorySaver())


KINDS = {build.__name__: build for build in (plain, summarising, nested, branching)}


def main(kind: str, thread: str, *prompts: str) -> None:
    agent = KINDS[kind]()
    for prompt in prompts:
        agent.invoke({"messages": [HumanMessage(prompt)]}, {"configurable": {"thread_id": thread}})


if __name__ == "__main__":
    main(*sys.argv[1:])
