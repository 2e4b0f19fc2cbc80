"""A LangSmith stand-in that accepts every request and keeps it."""

import base64
import json

from loopback import Request

KEPT_HEADERS = ("content-type", "content-encoding")


class Recorder:
    """Keeps requests in order of arrival. `zstd` is what `/info` says of compression."""

    def __init__(self, *, zstd: bool) -> None:
        self.requests: list[Request] = []
        self._zstd = zstd

    def respond(self, request: Request) -> tuple[int, object]:
        self.requests.append(request)
        if request.path == "/info":
            return 200, {"instance_flags": {"zstd_compression_enabled": self._zstd}}
        return 202, {}


def capture_line(request: Request) -> bytes:
    """The request as one line of a capture."""
    line = {
        "method": request.method,
        "path": request.path,
        "headers": {name: value for name, value in request.headers.items() if name in KEPT_HEADERS},
    }
    try:
        line["body"] = request.body.decode()
    except UnicodeDecodeError:
        line["body_b64"] = base64.b64encode(request.body).decode()
    return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode()
