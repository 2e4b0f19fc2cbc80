#!/usr/bin/env python3
"""Uses the page in real Chromium, which must be on PATH. Run corpus/record/setup.sh first.

Usage: browse.py BODYCUT_BINARY [SCREENSHOT_FOLDER]
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import habits
from playwright.sync_api import Page, expect, sync_playwright
from rig import BIG, MARKUP, SESSIONS, fill, find, serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def sessions_are_listed_a_page_at_a_time(page: Page, url: str, bodycut: list[str]) -> None:
    page.goto(url)
    expect(page.locator("tbody tr")).to_have_count(100)
    assert "token" not in page.url
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("tbody tr")).to_have_count(SESSIONS + 11)


def the_chart_marks_rewrites(page: Page, url: str, bodycut: list[str]) -> None:
    for name, relation in [("agent-trim", "trimmed"), ("agent-summarise", "summarised")]:
        find(page, url, name)
        lines = subprocess.check_output([*bodycut, "history", name, "--json"]).splitlines()
        rewrites = sum(json.loads(line)["relation"] == relation for line in lines)
        assert rewrites > 0
        expect(page.locator(f"circle.mark.{relation}")).to_have_count(rewrites)


def nested_agents_are_under_their_tool(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "nested-agent")
    expect(page.locator("td.depth-1")).to_have_count(4)
    page.get_by_role("link", name="Call 2", exact=True).click()
    expect(page.locator("main")).to_contain_text("framework’s")


def a_call_has_its_messages_and_exact_bytes(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "long-conversation")
    page.get_by_role("link", name="Call 39", exact=True).click()
    page.get_by_role("button", name="Show earlier messages").click()
    expect(page.get_by_text("messages[0][2]", exact=True)).to_be_visible()
    call = re.findall("id=([^&]+)", page.url)[0]
    for side in ("request", "response"):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Download {side}").click()
        stored = [*bodycut, "cat", "demo/long-conversation", f"{call}:{side}"]
        assert Path(download.value.path()).read_bytes() == subprocess.check_output(stored)


def a_diff_names_the_cache_break(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "demo/summarised")
    page.locator("tr", has=page.locator(".badge.summarised")).locator("a").first.click()
    page.get_by_role("link", name="What changed").click()
    expect(page.locator(".notice")).to_contain_text("prefix ends at messages[0][1].kwargs.content")
    expect(page.get_by_role("link", name="wrote its summary")).to_be_visible()


def stored_text_stays_text(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "onerror")
    page.get_by_role("link", name="Call 2", exact=True).click()
    page.get_by_role("button", name="Show all").click()
    expect(page.locator("main")).to_contain_text(MARKUP + "." * 5000 + "the end")
    for tab in ("Messages", "What changed", "Tools and parameters"):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator("[aria-current]")).to_have_text(tab)
        expect(page.locator("main")).to_contain_text(BIG)
        assert page.locator("main img, main script, #trail img").count() == 0
    assert page.evaluate("window.ran") is None


def it_asks_for_a_token_or_key(page: Page, url: str, bodycut: list[str]) -> None:
    page.goto(url.split("?")[0])
    expect(page.locator("main")).to_contain_text("needs the token")
    keys = Path(bodycut[-1]).with_name("keys")
    keys.write_text("key-1 default\nkey-2 other\n")
    with serving(bodycut, "--keys", str(keys)) as locked:
        page.goto(locked)
        page.get_by_label("Token or key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("was refused")
        for key, tenant, text in [("key-2", "other", "Nothing has"), ("key-1", "default", "Saved")]:
            expect(page.get_by_label("Token or key")).to_be_focused()
            page.keyboard.type(key)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator("header")).to_contain_text(tenant)
            page.get_by_role("button", name="Lock").click()
        expect(page.locator("h1")).to_have_text("Locked")


def another_origin_cannot_write(page: Page, url: str, bodycut: list[str]) -> None:
    # Any server on another port is another origin. This one has only an error page.
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        options = {"method": "POST", "mode": "no-cors", "body": '{"id":"intruder"}'}
        target = url.split("?")[0] + "runs"
        with page.expect_response(target) as answer:
            page.evaluate("([url, options]) => void fetch(url, options)", [target, options])
        assert answer.value.status == 403
        other.shutdown()
    assert b"intruder" not in subprocess.check_output([*bodycut, "ls"])


CHECKS = [
    sessions_are_listed_a_page_at_a_time,
    the_chart_marks_rewrites,
    nested_agents_are_under_their_tool,
    a_call_has_its_messages_and_exact_bytes,
    a_diff_names_the_cache_break,
    stored_text_stays_text,
    it_asks_for_a_token_or_key,
    another_origin_cannot_write,
    *habits.CHECKS,
]


def main(binary: str, screenshots: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        bodycut = [binary, "--store", str(Path(folder, "bodycut.db"))]
        fill(bodycut)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        with serving(bodycut) as url:
            for check in CHECKS:
                page = browser.new_context(viewport={"width": 1180, "height": 820}).new_page()
                check(page, url, bodycut)
                assert not page.page_errors(), page.page_errors()
                assert all("http://127.0.0.1:" in sent.url for sent in page.requests())
                if screenshots:
                    page.screenshot(path=Path(screenshots, f"{check.__name__}.png"))
                page.context.close()
                print("ok", check.__name__)
    print(f"{len(CHECKS)} passed, 0 failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
