"""A small JSON-answering HTTP server on a free loopback port."""

import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Request:
    """One request as received, with lower-case header names and chunk framing removed."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes


@contextmanager
def serve(
    respond: Callable[[Request], tuple[int, object]], tls: ssl.SSLContext | None = None
) -> Iterator[str]:
    """Answer each request with the status and value from `respond`; yield the base URL.

    Bytes are sent as an event stream, and any other value as JSON.
    """

    class Handler(BaseHTTPRequestHandler):
        def read_body(self) -> bytes:
            if self.headers.get("transfer-encoding") != "chunked":
                return self.rfile.read(int(self.headers.get("content-length", 0)))
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size))
                self.rfile.readline()
            self.rfile.readline()
            return b"".join(chunks)

        def do_POST(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            status, value = respond(Request(self.command, self.path, headers, self.read_body()))
            if isinstance(value, bytes):
                media_type, body = "text/event-stream", value
            else:
                media_type, body = "application/json", json.dumps(value).encode()
            self.send_response(status)
            self.send_header("content-type", media_type)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self) -> None:
            self.do_POST()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
