"""Works out what a receiver should make of a capture.

Ids and bytes come from the trace. Relations come from what the model received, and when.
"""

import hashlib
import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from loopback import Request
from model import Exchange
from script import SUMMARY


@dataclass(frozen=True)
class Call:
    """A traced llm run, joined to the provider's view of it."""

    run_id: str
    thread: str
    trace_id: str
    tool_run_id: str | None
    inputs: bytes
    outputs: bytes
    exchange: Exchange

    @property
    def auxiliary(self) -> bool:
        return self.exchange.turn == SUMMARY

    @property
    def stream(self) -> tuple[str, str | None]:
        """Calls that share a history. Each summariser call stands alone."""
        return self.thread, self.run_id if self.auxiliary else self.tool_run_id


def multipart_parts(request: Request) -> Iterator[tuple[str, bytes]]:
    """The name and payload of each part."""
    body = request.body
    if request.headers.get("content-encoding") == "zstd":
        body = subprocess.check_output(["zstd", "--decompress"], input=body)
    boundary = request.headers["content-type"].partition("boundary=")[2]
    for part in (b"\r\n" + body).split(f"\r\n--{boundary}".encode())[1:-1]:
        headers, _, payload = part.partition(b"\r\n\r\n")
        yield headers.partition(b'name="')[2].partition(b'"')[0].decode(), payload


def traced_calls(requests: list[Request], exchanges: list[Exchange]) -> list[Call]:
    """The llm run of each exchange, in order of starting."""
    heads: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    fields: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
    for request in requests:
        if request.method != "POST":
            continue
        for name, payload in multipart_parts(request):
            _, run_id, *field = name.split(".")
            if field:
                fields[run_id][field[0]] = payload
            else:
                heads[run_id] |= {key: value for key, value in json.loads(payload).items() if value}

    def call_of(exchange: Exchange) -> Call:
        (run_id,) = (
            run_id
            for run_id, head in heads.items()
            if head["run_type"] == "llm"
            and exchange.completion_id.encode() in fields[run_id]["outputs"]
        )
        lineage = [step.partition("Z")[2] for step in heads[run_id]["dotted_order"].split(".")]
        tools = [ancestor for ancestor in lineage if heads[ancestor]["run_type"] == "tool"]
        return Call(
            run_id=run_id,
            thread=json.loads(fields[run_id]["extra"])["metadata"]["thread_id"],
            trace_id=heads[run_id]["trace_id"],
            tool_run_id=tools[-1] if tools else None,
            inputs=fields[run_id]["inputs"],
            outputs=fields[run_id]["outputs"],
            exchange=exchange,
        )

    return [call_of(exchange) for exchange in sorted(exchanges, key=lambda each: each.started)]


def previous_call(call: Call, calls: list[Call]) -> Call | None:
    """The call of the same stream that ended last before this one started."""
    finished = (
        other
        for other in calls
        if other.stream == call.stream and other.exchange.ended < call.exchange.started
    )
    return max(finished, key=lambda other: other.exchange.ended, default=None)


def relation(call: Call, previous: Call | None) -> str:
    if previous is None:
        return "first"
    before, now = previous.exchange.messages, call.exchange.messages
    if now[: len(before)] == before:
        return "continues"
    if any(SUMMARY.answer in (message["content"] or "") for message in now):
        return "summarised"
    raise ValueError(f"run {call.run_id} rewrote its history in a way that no scenario intends")


def digest(body: bytes) -> dict[str, object]:
    return {"sha256": hashlib.sha256(body).hexdigest(), "length": len(body)}


def expected_run(call: Call, calls: list[Call]) -> dict[str, object]:
    """One entry of `llm_runs`."""
    previous = previous_call(call, calls)
    return {
        "run_id": call.run_id,
        "thread": call.thread,
        "trace_id": call.trace_id,
        "tool_run_id": call.tool_run_id,
        "auxiliary": call.auxiliary,
        "inputs": digest(call.inputs),
        "outputs": digest(call.outputs),
        "relation": relation(call, previous),
        "previous_run_id": previous.run_id if previous else None,
    }
