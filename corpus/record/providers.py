"""One fixed answer in each provider's form, whole or streamed."""

import json
import uuid
from typing import Any

from loopback import Request

PIECES = ("The next boat ", "leaves at nine, ", "from the north quay.")
ANSWER = "".join(PIECES)
INPUT_TOKENS = 21
OUTPUT_TOKENS = 12

Json = dict[str, Any]
Forms = tuple[Json, list[Json]]


def chat(head: Json) -> Forms:
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    message = {"role": "assistant", "content": ANSWER}
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}
    events: list[Json] = [{"choices": [{"index": 0, "delta": {"content": p}}]} for p in PIECES]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage})
    return head | whole, [head | event for event in events]


def responses(head: Json) -> Forms:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    content = [{"type": "output_text", "text": ANSWER}]
    output = [{"type": "message", "role": "assistant", "content": content}]
    whole = head | {"status": "completed", "output": output, "usage": usage}
    delta = {"type": "response.output_text.delta", "output_index": 0, "content_index": 0}
    events = [delta | {"delta": piece} for piece in PIECES]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def anthropic(head: Json) -> Forms:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    started = head | {"type": "message", "role": "assistant", "content": [], "usage": usage}
    ending = {"stop_reason": "end_turn"}
    delta: Json = {"type": "content_block_delta", "index": 0}
    return started | ending | {"content": [{"type": "text", "text": ANSWER}]}, [
        {"type": "message_start", "message": started},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(delta | {"delta": {"type": "text_delta", "text": piece}} for piece in PIECES),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini() -> Forms:
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}

    def saying(text: str, is_last: bool) -> Json:
        candidate: Json = {"content": {"role": "model", "parts": [{"text": text}]}}
        if is_last:
            candidate["finishReason"] = "STOP"
        return {"candidates": [candidate], "usageMetadata": usage}

    return saying(ANSWER, True), [saying(piece, piece == PIECES[-1]) for piece in PIECES]


def respond(request: Request) -> tuple[int, object]:
    head = {"id": uuid.uuid4().hex, "model": "scripted-1"}
    if "/chat/" in request.path:
        whole, events = chat(head)
    elif "/responses" in request.path:
        whole, events = responses(head)
    elif "/messages" in request.path:
        whole, events = anthropic(head)
    else:
        whole, events = gemini()
    if "stream" not in request.path and not json.loads(request.body).get("stream"):
        return 200, whole
    stream = ""
    for event in events:
        if "type" in event:
            stream += f"event: {event['type']}\n"
        stream += f"data: {json.dumps(event)}\n\n"
    return 200, stream.encode()
