#!/usr/bin/env python3
"""Traces real Python and JS agents to `bodycut serve`, then reads the store. Run setup.sh first.

Usage: live.py BODYCUT_BINARY
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import script
from clients import JS_AGENT, Scenario, play, python_agent
from model import Exchange

TIMEOUT_SECONDS = 30
SCENARIOS = (
    Scenario("live-python", python_agent("plain"), script.SHORT_OUTAGE[:2]),
    Scenario("live-js", JS_AGENT, script.CUSTOMER),
)

Check = tuple[str, bool]


def await_endpoint(log: Iterable[str]) -> str:
    for line in log:
        sys.stderr.write(line)
        if found := re.search(r"listening on (http://127\.0\.0\.1:\d+)", line):
            return found[1]
    sys.exit("bodycut serve never said where it listens")


@contextmanager
def serving(bodycut: list[str]) -> Iterator[str]:
    """Yield a server's endpoint. It must then exit 0 on SIGTERM."""
    command = [*bodycut, "serve", "--listen", "127.0.0.1:0"]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8")
    assert server.stderr is not None
    watchdog = threading.Timer(TIMEOUT_SECONDS, server.kill)
    watchdog.start()
    try:
        endpoint = await_endpoint(server.stderr)
        watchdog.cancel()
        # A full pipe would block the server.
        threading.Thread(target=sys.stderr.writelines, args=[server.stderr]).start()
        yield endpoint
        server.terminate()
        if status := server.wait(TIMEOUT_SECONDS):
            sys.exit(f"bodycut serve exited {status} on SIGTERM")
    finally:
        watchdog.cancel()
        server.kill()


def json_lines(*command: str) -> list[Any]:
    """The JSON values that the command prints, one a line; none if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS)
    return [json.loads(line) for line in done.stdout.splitlines()] if done.returncode == 0 else []


def check_session(
    bodycut: list[str], scenario: Scenario, exchanges: list[Exchange]
) -> Iterator[Check]:
    session = f"demo/{scenario.thread}"
    sessions = [row["session"] for row in json_lines(*bodycut, "ls", "--json")]
    yield f"{session} is listed", session in sessions

    calls = json_lines(*bodycut, "ls", "--json", session)
    yield f"{session} has {len(exchanges)} calls", len(calls) == len(exchanges)
    outcomes = {(call["model"], call["status"]) for call in calls}
    yield f"{session} names the model and status", outcomes == {("scripted-1", "ok")}

    def holds(run_id: str, side: str, text: str) -> bool:
        body = json_lines(*bodycut, "cat", session, f"{run_id}:{side}")
        return json.dumps(text)[1:-1] in json.dumps(body)

    for turn in scenario.turns:
        stored = any(
            holds(call["call"], "request", turn.prompt)
            and holds(call["call"], "response", turn.answer)
            for call in calls
        )
        yield f"{session} holds {turn.prompt!r} and its answer", stored


def check_all(bodycut: list[str]) -> Iterator[Check]:
    with serving(bodycut) as endpoint:
        played = [play(scenario, endpoint) for scenario in SCENARIOS]
    for scenario, exchanges in zip(SCENARIOS, played, strict=True):
        yield from check_session(bodycut, scenario, exchanges)
    verify = subprocess.run([*bodycut, "verify"], timeout=TIMEOUT_SECONDS)
    yield "verify exits 0", verify.returncode == 0


def report(checks: list[Check]) -> int:
    for name, passed in checks:
        print("ok  " if passed else "FAIL", name)
    failed = sum(not passed for _, passed in checks)
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        sys.exit("usage: live.py BODYCUT_BINARY")
    with tempfile.TemporaryDirectory() as folder:
        checks = list(check_all([arguments[0], "--store", str(Path(folder, "bodycut.db"))]))
    return report(checks)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
