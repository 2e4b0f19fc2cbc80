"""Runs a real client against the scripted model, in a clean environment."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopback import serve
from model import Exchange, ScriptedModel, Turn

HERE = Path(__file__).resolve().parent
JS_AGENT = (shutil.which("node") or "node", str(HERE / "agent.mjs"))


def python_agent(kind: str) -> tuple[str, ...]:
    """The command for one of the agents in agents.py."""
    return str(HERE.parents[1] / "target/clients/venv/bin/python"), str(HERE / "agents.py"), kind


@dataclass(frozen=True)
class Scenario:
    """A conversation on one thread. `inner_turns` are prompted by the agent, not the user."""

    thread: str
    command: tuple[str, ...]
    turns: Sequence[Turn]
    inner_turns: Sequence[Turn] = ()


def play(scenario: Scenario, endpoint: str) -> list[Exchange]:
    """Run the scenario, tracing to `endpoint`, and return what the model received."""
    model = ScriptedModel([*scenario.turns, *scenario.inner_turns])
    # The clients trace the git revision of their working directory, so it is an empty one.
    with serve(model.respond) as model_url, tempfile.TemporaryDirectory() as empty:
        subprocess.run(
            [*scenario.command, scenario.thread, *(turn.prompt for turn in scenario.turns)],
            env={
                "OPENAI_BASE_URL": f"{model_url}/v1",
                "OPENAI_API_KEY": "dummy",
                "LANGSMITH_TRACING": "true",
                "LANGSMITH_ENDPOINT": endpoint,
                "LANGSMITH_API_KEY": "dummy",
                "LANGSMITH_PROJECT": "demo",
            },
            cwd=empty,
            check=True,
            timeout=300,
        )
    return model.exchanges
