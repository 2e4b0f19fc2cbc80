#!/usr/bin/env python3
"""The provider_body/1 format, behind the protocol of `bodycut conform`.

It follows docs/provider-body.md and needs only the standard library of Python 3.11. A comment
that starts with the name of a rule marks the code that carries it.
"""

import argparse
import base64
import hashlib
import json
import math
import re
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

SCHEMA = "provider_body/1"
KEYS = ("model", "session", "run", "call", "request", "previous_request")
MAX_BODY = 2**28
MAX_NESTING = 10_000
MAX_DEPTH = 32


class RefusalError(Exception):
    """Its one argument is the kind of refusal, as the protocol names it."""


def require(condition: bool) -> None:
    if not condition:
        raise RefusalError("damaged")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


# JSON. The json module cannot say where a value stands, and runs out of stack on deep ones.

SPACE = rb"[ \t\n\r]*+"
STRING = rb'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
NUMBER = rb"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
KEY = re.compile(SPACE + rb"(" + STRING + rb")" + SPACE + rb":")
VALUE = re.compile(SPACE + rb"([\[{]|" + STRING + rb"|" + NUMBER + rb"|true|false|null)")
NEXT_BYTE = re.compile(SPACE + rb"(.?)")
INTEGER = re.compile(rb"-?[0-9]++")
SURROGATE = re.compile(r"[\ud800-\udfff]")
KINDS = {b"{": "object", b"[": "array", b'"': "string", b"t": "bool", b"f": "bool", b"n": "null"}
CLOSERS = {"object": b"}", "array": b"]"}


@dataclass(slots=True)
class Node:
    """A JSON value and its place in the source."""

    kind: str
    source: bytes
    start: int
    end: int
    key: bytes  # As written, with its quotes. Empty unless the value is a member of an object.
    children: list["Node"]
    nesting: int = 0

    def raw(self) -> bytes:
        return self.source[self.start : self.end]


def expect(pattern: re.Pattern[bytes], source: bytes, position: int) -> tuple[bytes, int]:
    """Return the next token and its end."""
    match = pattern.match(source, position)
    if match is None:
        raise ValueError("unexpected token")
    return match[1], match.end()


def parse(source: bytes) -> Node:
    """Parse one JSON value, or raise ValueError. For bad UTF-8 that is a UnicodeDecodeError."""
    source.decode()
    stack: list[Node] = []
    position = 0
    while True:
        key = b""
        if stack and stack[-1].kind == "object":
            key, position = expect(KEY, source, position)
        token, position = expect(VALUE, source, position)
        kind = KINDS.get(token[:1], "number")
        node = Node(kind, source, position - len(token), position, key, [])
        if stack:
            stack[-1].children.append(node)
        if kind in CLOSERS:
            stack.append(node)
            if len(stack) > MAX_NESTING:  # whole-not-json, add-nesting
                raise ValueError("nested too deep")
            if expect(NEXT_BYTE, source, position)[0] != CLOSERS[kind]:
                continue
        # A value is complete. Close whatever ends with it, up to the next comma.
        token, position = expect(NEXT_BYTE, source, position)
        while stack and token == CLOSERS[stack[-1].kind]:
            node = stack.pop()
            node.end = position
            node.nesting = 1 + max([child.nesting for child in node.children], default=0)
            token, position = expect(NEXT_BYTE, source, position)
        if not stack and not token and position == len(source):
            return node
        if not stack or token != b",":
            raise ValueError("unexpected token")


def walk(root: Node) -> list[Node]:
    """List a value and all values inside it, in the order they are written."""
    nodes = []
    stack = [root]
    while stack:
        node = stack.pop()
        nodes.append(node)
        stack.extend(reversed(node.children))
    return nodes


def unquote(token: bytes) -> str:
    if b"\\" not in token:
        return token[1:-1].decode()
    return SURROGATE.sub("\ufffd", json.loads(token.decode()))  # chain-decode


def plain(text: str) -> str:  # plain-string
    quoted = json.dumps(text, ensure_ascii=False)
    return quoted.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def guarded(text: str) -> str:  # guarded-string
    return plain(text).replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


# Records, as both the cutter and the reader see them.


@dataclass(slots=True)
class Part:
    kind: str
    data: bytes | None  # As it stands in the line, or None if it is left out.
    digest: str
    encoding: str = ""
    size: int = 0  # Only for writing.


@dataclass(slots=True)
class Copy:
    base: str
    digest: str
    length: int


@dataclass(slots=True)
class Segment:
    """At most one member is set."""

    lit: bytes | None = None
    part: int | None = None
    piece: str | None = None
    copy: Copy | None = None


@dataclass(slots=True)
class Record:
    id: str
    role: str
    digest: str
    length: int
    depth: int = 0
    chain: str = ""
    why: str = ""
    skeleton: bool = False
    parts: list[Part] = field(default_factory=list)  # Without the manifest.
    segments: list[Segment] = field(default_factory=list)
    body: bytes | None = None  # The outcome of rebuilding, once it has been tried,
    refusal: str = ""  # so that many copies of one base cost one rebuild.


# Pieces, the first message and the chain name.


def find_pieces(root: Node) -> list[Node]:
    pieces = []
    for member in root.children:
        if member.key == b'"tools"' and member.kind == "array":  # top-level-keys, tool-pieces
            pieces.extend(member.children)
            continue
        for node in walk(member):
            if node.kind == "string" and node.end - node.start >= 1024:  # string-pieces
                pieces.append(node)
    return pieces


def find_first_message(root: Node) -> Node | None:
    for member in reversed(root.children):  # first-message
        if member.key == b'"messages"' and member.kind == "array" and member.children:
            return member.children[0]
    return None


def overflows(message: Node) -> bool:
    return any(node.kind == "number" and math.isinf(float(node.raw())) for node in walk(message))


def decode(root: Node) -> object:
    """Turn a value into dicts, lists, strings, floats, bools and None."""
    values: dict[int, object] = {}
    for node in reversed(walk(root)):  # Backwards, so that children are ready before parents.
        value: object
        if node.kind == "object":  # chain-decode: the later of two like keys wins.
            value = {unquote(child.key): values[child.start] for child in node.children}
        elif node.kind == "array":
            value = [values[child.start] for child in node.children]
        elif node.kind == "string":
            value = unquote(node.raw())
        elif node.kind == "number":
            value = float(node.raw())
        else:
            value = json.loads(node.raw())
        values[node.start] = value
    return values[root.start]


def format_number(number: float) -> str:  # chain-numbers
    # Python finds the same shortest digits as JavaScript, but lays them out differently.
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number)).normalize(), "f")
    return repr(number).replace("e-0", "e-")


def encode(root: object) -> bytes:  # chain-encode
    output = []
    stack = [root]  # What is still to write, last first. Bytes on it are finished output.
    while stack:
        value = stack.pop()
        if isinstance(value, bytes):
            output.append(value)
        elif isinstance(value, dict):
            items = []
            for key in sorted(value):  # Code points sort as their UTF-8 does.
                items += [b",", key, b":", value[key]]
            stack.extend(reversed([b"{", *items[1:], b"}"]))
        elif isinstance(value, list):
            items = []
            for element in value:
                items += [b",", element]
            stack.extend(reversed([b"[", *items[1:], b"]"]))
        elif isinstance(value, str):
            output.append(guarded(value).encode())
        elif isinstance(value, float):
            output.append(format_number(value).encode())
        else:
            output.append(json.dumps(value).encode())
    return b"".join(output)


def canonical(node: Node) -> bytes:
    if node.kind != "object" or overflows(node):  # chain-raw
        return node.raw()
    message = decode(node)
    assert isinstance(message, dict)
    content = message.get("content")
    if isinstance(content, list):
        for block in content:
            if isinstance(block, dict):
                block.pop("cache_control", None)  # chain-cache-marker
        if len(content) == 1:  # chain-text-block
            block = content[0]
            if isinstance(block, dict) and len(block) == 2 and block.get("type") == "text":
                message["content"] = block.get("text")
    return encode(message)


def name_chain(role: str, root: Node) -> str:
    message = find_first_message(root)
    if role != "request" or message is None:  # chain-role
        return ""
    return sha256(canonical(message))[:16]


# The copy.


def shared_front(body: bytes, other: bytes) -> int:
    # Halving leaves the comparing to startswith, which is far faster than a loop over bytes.
    low = 0
    high = min(len(body), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if body.startswith(other[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low


def adjust_copy_end(length: int, body: bytes, pieces: list[Node]) -> int:  # copy-end
    for piece in pieces:
        if piece.start < length < piece.end:
            length = piece.start
    while length < len(body) and body[length] & 0xC0 == 0x80:
        length -= 1
    return length


# Whole bodies.


def count_whitespace(value: bytes) -> int:
    outside_strings = re.sub(STRING, b"", value)
    return sum(outside_strings.count(space) for space in b" \t\n\r")


def reason_against_parts(record: Record, kept: list[Node]) -> str:
    """Say why the parts cannot go in a line. `kept` has a node per segment of a part with data."""
    if any(piece.nesting >= 9998 for piece in kept):  # whole-deep-part
        return (
            "sessiondata: encode record 1: sessiondata: record cannot be encoded: "
            "a part is valid on its own but not inside a record"
        )
    whitespace = sum(count_whitespace(piece.raw()) for piece in kept)
    if whitespace > 0:  # whole-spaced-part
        return (
            "the record does not rebuild the body after a round trip: providerbody: "
            f"{record.id} rebuilds to {record.length - whitespace} bytes "
            "that do not match its digest"
        )
    return ""


def make_whole(record: Record, body: bytes, reason: str) -> None:  # whole-record
    try:
        text = body.decode()
        encoding = ""
    except UnicodeDecodeError:
        text = base64.b64encode(body).decode()
        encoding = "base64"
    record.why = reason
    record.depth = 0
    record.parts = [Part("unknown", guarded(text).encode(), "", encoding, len(body))]
    record.segments = [Segment(part=0)]


# Writing the line.


def optional(name: str, value: str) -> str:  # line-members
    return f',"{name}":{plain(value)}' if value else ""


def write_part(part: Part, reason: str) -> str:
    if part.data is None:
        return f'{{"k":"data","state":"too_large","bytes":{part.size},"sha256":"{part.digest}"}}'
    line = f'{{"k":"{part.kind}"' + optional("text", reason)
    line += f',"data":{part.data.decode()}' + optional("encoding", part.encoding)
    line += ',"state":"available"'
    if part.size > 0:  # whole-record: an empty body has no `bytes`.
        line += f',"bytes":{part.size}'
    return line + "}"


def write_segment(segment: Segment) -> str:
    if segment.lit is not None:
        return f'{{"lit":{plain(segment.lit.decode())}}}'
    if segment.part is not None:
        return f'{{"part":{segment.part}}}'
    if segment.copy is not None:
        copy = segment.copy
        members = f'"from":{plain(copy.base)},"sha256":"{copy.digest}","len":{copy.length}'
        return f'{{"copy":{{{members}}}}}'
    return f'{{"piece":"{segment.piece}"}}'


def write_manifest(record: Record, src: str, keys: dict[str, str], profile: str) -> bytes:
    line = f'{{"schema":"{SCHEMA}","role":{plain(record.role)},"src":{plain(src)}'
    line += f',"sha256":"{record.digest}","bytes":{record.length},"depth":{record.depth}'
    labels = {"chain": record.chain, "why": record.why}
    for name in KEYS:
        labels[name] = keys.get(name, "")
    if profile == "current":
        del labels["why"], labels["run"]
    for name, value in labels.items():
        line += optional(name, value)
    segments = ",".join(write_segment(segment) for segment in record.segments)
    return f'{line},"segments":[{segments}]}}'.encode()


def write_record(record: Record, src: str, keys: dict[str, str], profile: str) -> str:
    line = f'{{"ord":1,"off":0,"sha":"{record.digest[:12]}","bytes":{record.length}'
    line += f',"id":{plain(record.id)}'
    # line-members: only some roles have `call` and `run` on the record.
    if record.role == "response" or (record.role == "request" and profile != "before-0.5"):
        line += optional("call", keys.get("call", ""))
    if record.role == "request":
        line += optional("run", keys.get("run", ""))
    line += optional("model", keys.get("model", ""))
    manifest = write_manifest(record, src, keys, profile)
    parts = [write_part(part, record.why) for part in record.parts]
    parts.append(write_part(Part("data", manifest, "", size=len(manifest)), ""))
    return f'{line},"parts":[{",".join(parts)}]}}'


# Reading the line.


class Members:
    """The members of an object in a record. Any that nobody asks for are skipped."""

    def __init__(self, node: Node) -> None:
        require(node.kind in ("object", "null"))
        self.nodes = {unquote(child.key): child for child in node.children}  # any-spelling

    def get(self, name: str, kind: str) -> Node | None:
        node = self.nodes.get(name)
        if node is None or node.kind == "null":  # absent-members
            return None
        require(node.kind == kind)  # add-types
        return node

    def string(self, name: str) -> str:
        node = self.get(name, "string")
        return unquote(node.raw()) if node else ""

    def integer(self, name: str) -> int:
        node = self.get(name, "number")
        if node is None:
            return 0
        require(INTEGER.fullmatch(node.raw()) is not None)  # add-types
        # Twenty digits are past every limit already, and int() rejects very long numbers.
        return int(node.raw()[:20])

    def objects(self, name: str) -> list["Members"]:
        node = self.get(name, "array")
        return [Members(child) for child in node.children] if node else []

    def check_types(self, strings: tuple[str, ...], integers: tuple[str, ...] = ()) -> None:
        """Check members whose values do not matter."""  # unchecked-members
        for name in strings:
            self.get(name, "string")
        for name in integers:
            self.integer(name)


def read_part(members: Members, knows_left_out: bool) -> Part:
    kind = members.string("k")
    if knows_left_out and members.string("state") in ("too_large", "removed"):  # left-out-part
        return Part(kind, None, members.string("sha256"))
    node = members.nodes.get("data")  # absent-members: here null is a value.
    data = node.raw() if node else b""
    return Part(kind, data, sha256(data), members.string("encoding"))


def read_segment(members: Members) -> Segment:
    segment = Segment()
    if members.get("lit", "string"):
        segment.lit = members.string("lit").encode()
    if members.get("part", "number"):
        segment.part = members.integer("part")
    if members.get("piece", "string"):
        segment.piece = members.string("piece")
    if node := members.get("copy", "object"):
        copy = Members(node)
        segment.copy = Copy(copy.string("from"), copy.string("sha256"), copy.integer("len"))
    kinds = [segment.lit, segment.part, segment.piece, segment.copy]
    require(sum(kind is not None for kind in kinds) <= 1)
    return segment


def read_record(line: bytes, knows_left_out: bool) -> Record:
    """Read a line, and make the checks that need no session."""
    try:
        top = Members(parse(line))  # add-json
    except ValueError:
        raise RefusalError("damaged") from None
    top.check_types(("sha", "call", "run", "model"), ("ord", "off", "bytes"))
    parts = top.objects("parts")
    for part in parts:
        part.check_types(("text", "encoding", "state"), ("bytes",))

    require(len(parts) > 0 and parts[-1].string("k") == "data")  # add-manifest
    node = parts[-1].get("data", "object")
    if node is None:
        raise RefusalError("damaged")
    manifest = Members(node)
    require(manifest.string("schema") == SCHEMA)  # add-manifest
    manifest.check_types(("src", "why", *KEYS))

    record = Record(
        id=top.string("id"),
        role=manifest.string("role"),
        digest=manifest.string("sha256"),
        length=manifest.integer("bytes"),
        depth=manifest.integer("depth"),
        chain=manifest.string("chain"),
        skeleton=knows_left_out and parts[-1].string("state") == "removed",  # skeleton
        parts=[read_part(part, knows_left_out) for part in parts[:-1]],
        segments=[read_segment(segment) for segment in manifest.objects("segments")],
    )
    require(record.id != "")  # add-id
    require(0 <= record.length <= MAX_BODY)  # add-length
    require(0 <= record.depth <= MAX_DEPTH)  # add-depth
    return record


def available(data: bytes | None) -> bytes:
    if data is None:
        raise RefusalError("unavailable")
    return data


def part_bytes(part: Part) -> bytes:
    data = available(part.data)
    if part.kind != "unknown":
        return data
    # rebuild-unknown-part
    require(part.encoding in ("", "base64"))
    require(data == b"" or data.startswith(b'"'))
    decoded = unquote(data).encode()
    if part.encoding == "":
        return decoded
    require(len(decoded) % 4 == 0 and not decoded.endswith(b"==="))  # Python allows spare padding.
    try:
        return base64.b64decode(decoded, validate=True)
    except ValueError:
        raise RefusalError("damaged") from None


class Session:
    def __init__(self, profile: str) -> None:
        self.profile = profile
        # whole-digests, counts, lengths: the keys are whole, and only the tips are ever dropped.
        self.records: dict[str, Record] = {}  # By id.
        self.pieces: dict[str, bytes | None] = {}  # By digest. None if left out.
        self.tips: dict[str, Record] = {}  # By chain, oldest first.

    def hold(self, record: Record) -> None:
        """Take a new record, cut or added. Nothing else changes the session."""
        self.records[record.id] = record
        for part in record.parts:
            if part.kind == "data":  # add-known-pieces
                self.pieces.setdefault(part.digest, part.data)  # first-holder
        if record.role == "request" and record.chain:  # add-tips
            self.tips.pop(record.chain, None)  # tips: a replaced tip becomes the newest.
            self.tips[record.chain] = record
            if len(self.tips) > 64:
                del self.tips[next(iter(self.tips))]

    def cut(self, body_id: str, role: str, body: bytes) -> Record | None:
        """Return the body's new record, or None for a repeat."""
        digest = sha256(body)
        held = self.records.get(body_id)
        # refusal-order
        if held and held.digest == digest:  # repeat, unavailable-repeat
            return None
        if held:  # conflict
            raise RefusalError("conflict")
        if len(body) > MAX_BODY:  # too-large
            raise RefusalError("too_large")
        if body_id == "":  # empty-id
            raise RefusalError("empty_id")
        record = Record(body_id, role, digest, len(body))
        reason = self.split(record, body)
        if reason:
            make_whole(record, body, reason)
        self.hold(record)
        return record

    def split(self, record: Record, body: bytes) -> str:
        """Fill in the record. Return a reason if the body must be written whole instead."""
        try:
            root = parse(body)
        except UnicodeDecodeError:  # whole-not-utf8
            return "the body is not valid UTF-8"
        except ValueError:  # whole-not-json
            return "the body is not valid JSON"
        if root.kind != "object":  # whole-not-object
            return "the body is not a JSON object"
        pieces = find_pieces(root)
        record.chain = name_chain(record.role, root)
        copied = self.add_copy(record, body, pieces) if record.chain else 0
        kept = self.add_segments(record, body, pieces, copied)
        return reason_against_parts(record, kept)

    def candidates(self, chain: str) -> list[Record]:  # candidates
        own = [self.tips[chain]] if chain in self.tips else []
        others = [tip for name, tip in reversed(self.tips.items()) if name != chain]
        return (own + others)[:9]

    def add_copy(self, record: Record, body: bytes, pieces: list[Node]) -> int:
        """Start the record with a copy, if there is one, and return its length."""
        winner = None
        longest = 0
        for candidate in self.candidates(record.chain):
            if candidate.depth >= MAX_DEPTH:  # skipped-candidates
                continue
            try:
                front = shared_front(body, self.body_of(candidate))
            except RefusalError:  # skipped-candidates
                continue
            if front > longest:  # longest-front
                winner = candidate
                longest = front
        length = adjust_copy_end(longest, body, pieces)
        if winner is None or length < 4096:  # shortest-copy
            return 0
        record.depth = winner.depth + 1
        record.segments.append(Segment(copy=Copy(winner.id, winner.digest, length)))
        return length

    def can_name(self, digest: str) -> bool:
        if digest not in self.pieces:
            return False
        return self.pieces[digest] is not None or self.profile == "current"  # unavailable-piece

    def add_segments(
        self, record: Record, body: bytes, pieces: list[Node], copied: int
    ) -> list[Node]:
        """Add what follows the copy. Return each occurrence of a new part that keeps its data."""
        kept = []
        indexes: dict[str, int] = {}
        position = copied
        for piece in pieces:
            if piece.start < copied:  # covered-pieces
                continue
            if piece.start > position:  # literals
                record.segments.append(Segment(lit=body[position : piece.start]))
            position = piece.end
            data = piece.raw()
            digest = sha256(data)
            if self.can_name(digest):  # known-piece
                record.segments.append(Segment(piece=digest))
                continue
            left_out = self.profile == "current" and piece.nesting > 253  # deep-part
            if digest not in indexes:  # new-part
                indexes[digest] = len(record.parts)
                part = Part("data", None if left_out else data, digest, size=len(data))
                record.parts.append(part)
            record.segments.append(Segment(part=indexes[digest]))
            if not left_out:
                kept.append(piece)
        if position < len(body):  # literals
            record.segments.append(Segment(lit=body[position:]))
        return kept

    def add(self, line: bytes) -> bool:
        """Take a landed record. Return False for a repeat."""
        record = read_record(line, knows_left_out=self.profile != "before-0.5")
        self.check_segments(record)
        held = self.records.get(record.id)
        if held is None:
            self.hold(record)
            return True
        if held.digest != record.digest:  # add-conflict
            raise RefusalError("conflict")
        try:
            self.body_of(record)  # add-repeat
        except RefusalError:
            require(record.refusal == "unavailable")  # unavailable-repeat
        return False

    def check_segments(self, record: Record) -> None:
        for segment in record.segments:
            if segment.part is not None:
                require(0 <= segment.part < len(record.parts))  # add-part
            if segment.piece is not None:
                require(segment.piece in self.pieces)  # add-piece
            if segment.copy is not None:
                require(segment.copy.base in self.records)  # add-copy-base
                base = self.records[segment.copy.base]
                require(segment.copy.digest == base.digest)  # add-copy-digest
                require(0 <= segment.copy.length <= base.length)  # add-copy-length
                require(record.depth == base.depth + 1)  # add-copy-depth
        if all(segment.copy is None for segment in record.segments):
            require(record.depth == 0)  # add-no-copy

    def rebuild(self, body_id: str) -> bytes:
        if body_id not in self.records:  # rebuild-not-found
            raise RefusalError("not_found")
        return self.body_of(self.records[body_id])

    def body_of(self, record: Record) -> bytes:
        # This recurses through copies, but no further than MAX_DEPTH.
        if record.body is None and not record.refusal:
            try:
                record.body = self.join_segments(record)
            except RefusalError as refusal:
                record.refusal = str(refusal)
        if record.body is None:
            raise RefusalError(record.refusal)
        return record.body

    def join_segments(self, record: Record) -> bytes:
        if record.skeleton:  # skeleton
            raise RefusalError("unavailable")
        body = bytearray()
        for segment in record.segments:  # rebuild-segments
            if segment.lit is not None:
                body += segment.lit
            elif segment.part is not None:
                body += part_bytes(record.parts[segment.part])
            elif segment.piece is not None:
                body += available(self.pieces[segment.piece])
            elif segment.copy is not None:
                body += self.body_of(self.records[segment.copy.base])[: segment.copy.length]
            # rebuild-checks: stop early, since a short line can name any number of bytes.
            require(len(body) <= record.length)
        result = bytes(body)
        require(len(result) == record.length)  # rebuild-checks
        require(sha256(result) == record.digest)  # rebuild-checks
        return result


# The protocol.


def answer(session: Session, request: dict[str, Any]) -> dict[str, Any]:
    if request["op"] == "cut":
        body = base64.b64decode(request["body_b64"])
        record = session.cut(request["id"], request["role"], body)
        if record is None:
            return {"repeat": True}
        return {"record": write_record(record, request["src"], request["keys"], session.profile)}
    if request["op"] == "add":
        is_new = session.add(base64.b64decode(request["record_b64"]))
        return {"ok": True} if is_new else {"repeat": True}
    if request["op"] == "rebuild":
        return {"body_b64": base64.b64encode(session.rebuild(request["id"])).decode()}
    raise ValueError(f"unknown op: {request['op']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--profile", choices=["matched", "before-0.5", "current"], default="matched"
    )
    profile = parser.parse_args().profile
    session = Session(profile)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        response: dict[str, Any] = {"ok": True}
        if request["op"] == "open":
            session = Session(profile)
        else:
            try:
                response = answer(session, request)
            except RefusalError as refusal:
                response = {"error": str(refusal)}
        sys.stdout.write(json.dumps(response) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
