"""A scripted OpenAI-compatible model that remembers what it was sent."""

import json
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from loopback import Request

Message = dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """A tool the model asks for, and what it says while asking."""

    name: str
    arguments: dict[str, str | int]
    remark: str | None = None


@dataclass(frozen=True)
class Turn:
    """To a user message that starts with `prompt`: make `calls` one at a time, then answer."""

    prompt: str
    answer: str
    calls: tuple[ToolCall, ...] = ()
    delay_seconds: float = 0.02


@dataclass(frozen=True)
class Exchange:
    """One model call as the provider saw it."""

    completion_id: str
    turn: Turn
    messages: list[Message]
    started: float
    ended: float


class ScriptedModel:
    """Plays `turns`, choosing each reply by the last message of the request."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        self.exchanges: list[Exchange] = []
        self._turns = list(turns)
        self._step_after_call: dict[str, tuple[Turn, int]] = {}

    def respond(self, request: Request) -> tuple[int, object]:
        started = time.monotonic()
        sent = json.loads(request.body)
        turn, step = self._locate(sent["messages"][-1])
        reply = self._reply(turn, step)
        time.sleep(turn.delay_seconds)
        completion_id = f"chatcmpl-{secrets.token_hex(14)}"
        self.exchanges.append(
            Exchange(completion_id, turn, sent["messages"], started, time.monotonic())
        )
        prompt_tokens, completion_tokens = len(request.body) // 4, len(json.dumps(reply)) // 4
        finish_reason = "tool_calls" if "tool_calls" in reply else "stop"
        return 200, {
            "id": completion_id,
            "object": "chat.completion",
            "created": int(time.time()),
            "model": sent["model"],
            "choices": [{"index": 0, "message": reply, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": completion_tokens,
                "total_tokens": prompt_tokens + completion_tokens,
            },
        }

    def _locate(self, last: Message) -> tuple[Turn, int]:
        if last["role"] == "tool":
            return self._step_after_call[last["tool_call_id"]]
        return next(turn for turn in self._turns if last["content"].startswith(turn.prompt)), 0

    def _reply(self, turn: Turn, step: int) -> Message:
        if step == len(turn.calls):
            return {"role": "assistant", "content": turn.answer}
        call = turn.calls[step]
        call_id = f"call_{secrets.token_hex(12)}"
        self._step_after_call[call_id] = (turn, step + 1)
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        return {
            "role": "assistant",
            "content": call.remark,
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        }
