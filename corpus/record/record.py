#!/usr/bin/env python3
"""Records the captures and the long agent log under corpus/. Run setup.sh first.

Usage: record.py [NAME...]    (everything, if no name is given)
"""

import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import script
from clients import HERE, JS_AGENT, Scenario, play, python_agent
from expect import expected_run, traced_calls
from loopback import serve
from recorder import Recorder, capture_line

CORPUS = HERE.parent

LOG = Scenario("langchain-agent", python_agent("plain"), script.OUTAGE)
COMPRESSED = Scenario(
    "post-then-patch",
    python_agent("plain"),
    [replace(turn, delay_seconds=2) for turn in script.SHORT_OUTAGE[:2]],
)
SCENARIOS = (
    LOG,
    COMPRESSED,
    Scenario("long-conversation", python_agent("plain"), script.SHORT_OUTAGE),
    Scenario("nested-agent", python_agent("nested"), script.DELEGATIONS, script.SHORT_OUTAGE),
    Scenario("js-agent", JS_AGENT, script.CUSTOMER),
    Scenario("summarised", python_agent("summarising"), script.SHORT_OUTAGE[:5], [script.SUMMARY]),
    Scenario(
        "parallel-branches",
        python_agent("branching"),
        [script.PLAN],
        [script.SLOW_BRANCH, script.QUICK_BRANCH, script.JOIN],
    ),
)


def write_lines(path: Path, lines: Iterable[bytes]) -> None:
    text = b"".join(line + b"\n" for line in lines)
    command = ["zstd", "-19", "--long=27", f"--stream-size={len(text)}"]
    path.write_bytes(subprocess.check_output(command, input=text))


def record(scenario: Scenario) -> None:
    name = scenario.thread
    recorder = Recorder(zstd=scenario is COMPRESSED)
    with serve(recorder.respond) as endpoint:
        exchanges = play(scenario, endpoint)
    calls = traced_calls(recorder.requests, exchanges)
    if scenario is LOG:
        write_lines(CORPUS / f"{name}.jsonl.zst", (call.inputs for call in calls))
    else:
        write_lines(CORPUS / f"captures/{name}.jsonl.zst", map(capture_line, recorder.requests))
        expected = json.dumps({"llm_runs": [expected_run(call, calls) for call in calls]}, indent=1)
        (CORPUS / f"captures/{name}.expect.json").write_text(expected + "\n")
    print(f"{name}: {len(calls)} model calls in {len(recorder.requests)} requests")


def main(names: list[str]) -> None:
    scenarios = {scenario.thread: scenario for scenario in SCENARIOS}
    if not scenarios.keys() >= set(names):
        sys.exit(f"usage: record.py [NAME...], with names from: {', '.join(scenarios)}")
    for name in names or scenarios:
        record(scenarios[name])


if __name__ == "__main__":
    main(sys.argv[1:])
