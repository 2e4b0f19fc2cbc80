"""Records the providers' real SDKs with `bodycut run`, and a real OpenTelemetry exporter.

Usage: target/clients/venv/bin/python proxied.py BODYCUT_BINARY
"""

import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import trustme

import providers
from live import Check, json_lines, report, serving
from loopback import Request, serve

KEY = "dummy-key-that-is-never-kept"
CHAT = (sys.executable, str(Path(__file__).resolve().with_name("sdk.py")))
QUESTIONS = ("When is the next boat?", "And the one after it?")


def converse(command: list[str], provider: str, more: dict[str, str]) -> Check:
    """Every base URL is the mock's, so that nothing leaves this machine."""
    env = {
        "OPENAI_BASE_URL": f"{provider}/v1",
        "ANTHROPIC_BASE_URL": provider,
        "GOOGLE_GEMINI_BASE_URL": provider,
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_API_KEY": KEY,
        "GEMINI_API_KEY": KEY,
    }
    done = subprocess.run(
        [*command, *QUESTIONS], env=env | more, stdout=subprocess.PIPE, text=True, timeout=120
    )
    return "gets its answer", (done.returncode, done.stdout.strip()) == (0, providers.ANSWER)


def check_history(bodycut: list[str]) -> Iterator[Check]:
    calls = json_lines(*bodycut, "history", "--json")
    yield "is one conversation", [call["relation"] for call in calls] == ["first", "continues"]
    facts = {
        (call["model"], call["status"], call["input_tokens"], call["output_tokens"])
        for call in calls
    }
    expected = ("scripted-1", "ok", providers.INPUT_TOKENS, providers.OUTPUT_TOKENS)
    yield "has its model, status and tokens", facts == {expected}
    answers = [line["response"]["content"] for line in json_lines(*bodycut, "export", "--jsonl")]
    yield "has both answers", answers == [providers.ANSWER] * 2
    yield "leaves no key", subprocess.run([*bodycut, "grep", "-F", KEY]).returncode == 1


def check_proxied(bodycut: list[str], client: str, folder: Path) -> Iterator[Check]:
    received = []

    def respond(request: Request) -> tuple[int, object]:
        received.append(request.body)
        return providers.respond(request)

    tls = None
    more = {}
    if client == "anthropic":
        authority = trustme.CA()
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        more["SSL_CERT_FILE"] = str(folder / "roots.pem")
        authority.cert_pem.write_to_path(more["SSL_CERT_FILE"])
    with serve(respond, tls) as provider:
        yield converse([*bodycut, "run", "--", *CHAT, client], provider, more)
    kept = [
        subprocess.check_output([*bodycut, "cat", call["session"], f"{call['call']}:request"])
        for call in json_lines(*bodycut, "history", "--json")
    ]
    yield "is kept as the provider received it", kept == received
    yield from check_history(bodycut)


def check_exported(bodycut: list[str]) -> Iterator[Check]:
    with serving(bodycut) as endpoint, serve(providers.respond) as provider:
        more = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content",
        }
        yield converse([*CHAT, "otel"], provider, more)
    yield from check_history(bodycut)


def check_all(binary: str) -> Iterator[Check]:
    for client in ("chat", "responses", "anthropic", "gemini", "otel"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            bodycut = [binary, "--store", str(folder / "bodycut.db")]
            if client == "otel":
                checks = check_exported(bodycut)
            else:
                checks = check_proxied(bodycut, client, folder)
            for what, passed in checks:
                yield f"{client} {what}", passed


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: proxied.py BODYCUT_BINARY")
    sys.exit(report(list(check_all(sys.argv[1]))))
