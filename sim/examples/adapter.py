"""A small provider_body/1 cutter and reader that speaks the conformance protocol.

    bodycut conform --level valid -- python3 sim/examples/adapter.py

It copies a body's front from the body before and spells out the rest, so its records are valid
but not the reference's. docs/conformance.md describes the protocol.
"""

import base64
import hashlib
import json
import os
import re
import sys
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

Json = dict[str, Any]
MAX_BODY = 256 << 20
MAX_DEPTH = 32
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[^\s"{}\[\],:]+|\S')


class RefusedError(Exception):
    """Its one argument is the protocol's word for the kind of error."""


@dataclass
class Held:
    digest: str
    length: int
    depth: int
    body: bytes | str  # the bytes, or the kind of refusal that rebuilding gives


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def raw_data(line: str) -> dict[int, bytes]:
    """Each part's `data` as it stands in the line, which a JSON parser would respell."""
    path: list[Any] = []  # the key or index within each open container
    found, start = {}, 0
    for token, following in pairwise(TOKEN.finditer(line)):
        text = token.group()
        if text in "{[":
            path.append(0 if text == "[" else "")
        elif text in "}]":
            path.pop()
        elif following.group() == ":":
            path[-1] = json.loads(text)
        elif text == "," and isinstance(path[-1], int):
            path[-1] += 1
        if len(path) == 3 and path[0] == "parts" and path[2] == "data":
            if text == ":":
                start = following.start()
            elif following.group() in ",}":
                found[int(path[1])] = line[start : token.end()].encode()
    return found


class Session:
    def __init__(self) -> None:
        self.held: dict[str, Held] = {}
        self.pieces: dict[str, bytes | str] = {}

    def cut(self, id: str, role: str, src: str, body: bytes) -> Json:
        if id in self.held:
            if self.held[id].digest != sha256(body):
                raise RefusedError("conflict")
            return {"repeat": True}
        if len(body) > MAX_BODY or not id:
            raise RefusedError("too_large" if id else "empty_id")
        segments: list[Json] = []
        depth = shared = 0
        last_id, last = next(reversed(self.held.items()), ("", None))
        if last and isinstance(last.body, bytes) and last.depth < MAX_DEPTH:
            shared, depth = len(os.path.commonprefix([last.body, body])), last.depth + 1
            segments.append({"copy": {"from": last_id, "sha256": last.digest, "len": shared}})
        parts: list[Json] = []
        try:
            segments.append({"lit": body[shared:].decode()})
        except UnicodeDecodeError:
            data = base64.b64encode(body[shared:]).decode()
            parts.append({"k": "unknown", "data": data, "encoding": "base64"})
            segments.append({"part": 0})
        manifest = {"schema": "provider_body/1", "role": role, "src": src, "sha256": sha256(body)}
        details = {"bytes": len(body), "depth": depth, "segments": segments}
        parts.append({"k": "data", "data": manifest | details})
        self.held[id] = Held(sha256(body), len(body), depth, body)
        return {"record": json.dumps({"id": id, "parts": parts}, separators=(",", ":"))}

    def add(self, line: str) -> Json:
        record, raw = json.loads(line), raw_data(line)
        *parts, last = record["parts"]
        id, manifest = record["id"], last["data"]
        if not id or manifest["schema"] != "provider_body/1":
            raise RefusedError("damaged")
        values = [self.part_value(part, raw.get(index)) for index, part in enumerate(parts)]
        spans = [self.span(segment, values) for segment in manifest.get("segments") or []]
        held = Held(manifest["sha256"], manifest["bytes"], manifest["depth"], "damaged")
        if last.get("state") == "removed" or "unavailable" in spans:
            held.body = "unavailable"
        elif sum(map(len, spans)) == held.length <= MAX_BODY:
            body = b"".join(span for span in spans if isinstance(span, bytes))
            held.body = body if sha256(body) == held.digest else "damaged"
        if id in self.held:
            if self.held[id].digest != held.digest:
                raise RefusedError("conflict")
            return {"repeat": True}
        self.held[id] = held
        for part, value in zip(parts, values, strict=True):
            if part["k"] == "data":
                digest = sha256(value) if isinstance(value, bytes) else part["sha256"]
                self.pieces.setdefault(digest, value)
        return {"ok": True}

    @staticmethod
    def part_value(part: Json, raw: bytes | None) -> bytes | str:
        if part.get("state") in ("too_large", "removed"):
            return "unavailable"
        if part["k"] == "unknown":
            text: bytes = part["data"].encode()
            return base64.b64decode(text) if part.get("encoding") else text
        return raw or "damaged"

    def span(self, segment: Json, values: list[bytes | str]) -> bytes | str:
        if copy := segment.get("copy"):
            base = self.held[copy["from"]].body
            return base[: copy["len"]] if isinstance(base, bytes) else base
        if segment.get("part") is not None:
            return values[int(segment["part"])]
        if segment.get("piece"):
            return self.pieces[segment["piece"]]
        return str(segment.get("lit") or "").encode()

    def rebuild(self, id: str) -> Json:
        body = self.held[id].body if id in self.held else "not_found"
        if isinstance(body, str):
            raise RefusedError(body)
        return {"body_b64": base64.b64encode(body).decode()}


def answer(session: Session, request: Json) -> Json:
    if request["op"] == "cut":
        body = base64.b64decode(request["body_b64"])
        return session.cut(request["id"], request["role"], request["src"], body)
    if request["op"] == "rebuild":
        return session.rebuild(request["id"])
    try:
        return session.add(base64.b64decode(request["record_b64"]).decode())
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RefusedError("damaged") from error


def main() -> None:
    session = Session()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        reply: Json
        if request["op"] == "open":
            session, reply = Session(), {"ok": True}
        else:
            try:
                reply = answer(session, request)
            except RefusedError as refusal:
                reply = {"error": refusal.args[0]}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
