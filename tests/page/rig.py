"""A server and a store for the page's tests."""

import base64
import http.client
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import zstandard
from playwright.sync_api import Page, expect

ROOT = Path(__file__).parents[2]
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
BIG = "12345678901234567890"
SESSIONS = 150
LONG_CALLS = 1300
GIF = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw=="


@contextmanager
def serving(bodycut: list[str], *options: str) -> Iterator[str]:
    """Yields the address of the page, with its token if there is one."""
    command = [*bodycut, "serve", "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            assert server.stderr
            yield next(line.split()[-1] for line in server.stderr if "read it at" in line)
        finally:
            server.terminate()


def cut(bodycut: list[str], session: str, log: bytes) -> None:
    command = [*bodycut, "cut", "-", "--session", session]
    subprocess.run(command, input=log, check=True, stdout=subprocess.DEVNULL)


def long_conversation() -> bytes:
    """It is trimmed once, a hundred calls before its end."""
    turns = [
        json.dumps({"role": ("user", "assistant")[at % 2], "content": f"turn {at} {'.' * 120} end"})
        for at in range(2 * LONG_CALLS)
    ]
    starts = [0] * (LONG_CALLS - 100) + [2000] * 100
    lists = (",".join(turns[start : 2 * call + 1]) for call, start in enumerate(starts))
    return "".join(f'{{"messages":[{messages}]}}\n' for messages in lists).encode()


def fill(bodycut: list[str]) -> None:
    cut(bodycut, "very-long", long_conversation())
    picture = {"type": "image_url", "image_url": {"url": f"data:image/gif;base64,{GIF}"}}
    lines = [{"messages": [{"role": "user", "content": [picture]}]}, {"error": {"message": "no"}}]
    cut(bodycut, "my picture", "".join(json.dumps(line) + "\n" for line in lines).encode())
    with serving(bodycut) as url:
        connection = http.client.HTTPConnection(url.split("/")[2])

        def send(method: str, path: str, body: bytes, headers: dict[str, str]) -> None:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            assert response.status < 300, response.read()
            response.read()

        for number in range(SESSIONS):
            send("PUT", f"/bodies/filler-{number}/1", b"{}", {})
        for capture in sorted((ROOT / "corpus/captures").glob("*.zst")):
            with zstandard.open(capture, "rt", encoding="utf-8", newline="\n") as lines:
                for sent in map(json.loads, lines):
                    body = sent.get("body", "").encode() + base64.b64decode(
                        sent.get("body_b64", "")
                    )
                    send(sent["method"], sent["path"], body, sent["headers"])

    for strategy in ("trim", "summarise"):
        habits = "tools,responses,clearing,subagents"
        options = f"sim --window 32K --strategy {strategy} --shape anthropic --with {habits}"
        cut(bodycut, f"agent-{strategy}", subprocess.check_output([*bodycut, *options.split()]))
    call = {"function": {"name": MARKUP, "arguments": f'{{"n":{BIG}}}'}}
    messages = [{"role": "user", "content": MARKUP + "." * 5000 + "the end"}]
    turns = [messages, [*messages, {"role": MARKUP, "tool_calls": [call]}]]
    cut(
        bodycut,
        MARKUP,
        "".join(json.dumps({"seed": int(BIG), "messages": m}) + "\n" for m in turns).encode(),
    )


def find(page: Page, url: str, name: str) -> None:
    page.goto(url)
    page.get_by_label("Find a session").fill(name)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    expect(page.locator("svg.chart").first).to_be_visible()
