"""What people do in a browser without thinking: Back, new tabs, the keyboard, a phone."""

import json
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect
from rig import LONG_CALLS, cut, find, serving


def a_picture_is_shown_as_one(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "my picture")
    expect(page.locator("h1")).to_have_text("my picture")
    expect(page.locator("svg.chart circle")).to_be_visible()
    page.get_by_role("link", name="Call 1", exact=True).click()
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator("main")).to_contain_text("image/gif, 34 B")
    expect(page.locator("#trail")).to_contain_text("Call 1")


def back_and_reload_keep_the_place(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "very-long")
    page.get_by_role("button", name="Show more").click()
    row = page.get_by_role("link", name="Call 350", exact=True)
    row.click()
    expect(page.locator("h1")).to_have_text("Call 350")
    page.go_back()
    expect(row).to_be_in_viewport()
    page.reload()
    expect(row).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_label("Find a session")).to_have_value("very-long")
    expect(page.locator("tbody tr")).to_have_count(1)


def enter_twice_goes_two_calls_on(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "very-long")
    page.get_by_role("link", name="Call 1", exact=True).click()
    page.get_by_role("link", name="Next").focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Call 3")
    expect(page.get_by_role("link", name="Next")).to_be_focused()
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("h1")).to_have_text("Call 3")


def new_calls_appear_each_once(page: Page, url: str, bodycut: list[str]) -> None:
    def add(numbers: range) -> None:
        lines = (json.dumps({"messages": [f"question {number}"]}) + "\n" for number in numbers)
        cut(bodycut, "growing", "".join(lines).encode())

    add(range(199))
    find(page, url, "growing")
    add(range(199, 230))
    page.get_by_role("button", name="Show more (30 left)").click()
    expect(page.locator("tbody tr td:first-child")).to_have_text(
        [f"Call {number}" for number in range(1, 231)]
    )
    # Calls with no history can be compared too.
    page.get_by_role("link", name="Call 9", exact=True).click()
    page.get_by_role("link", name="What changed").click()
    page.get_by_label("Compare with call").fill("4")
    page.keyboard.press("Enter")
    expect(page.locator(".lines .dropped")).to_contain_text("question 3")


def a_trim_or_a_message_is_one_step_away(page: Page, url: str, bodycut: list[str]) -> None:
    find(page, url, "very-long")
    page.locator("circle.mark.trimmed").click()
    expect(page.locator("h1")).to_have_text(f"Call {LONG_CALLS - 99}")
    page.get_by_role("link", name="in full").click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("main")).to_contain_text("turn 99 " + "." * 120 + " end")
    page.go_back()
    page.go_back()
    page.get_by_role("link", name="1 trimmed").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Go to call").fill("1100")
    page.keyboard.press("Enter")
    page.get_by_label("Go to message").fill("1,979")
    page.keyboard.press("Enter")
    expect(page.get_by_text("messages[1979]", exact=True)).to_be_in_viewport()


def hits_are_marked_on_the_timeline(page: Page, url: str, bodycut: list[str]) -> None:
    page.goto(url)
    page.get_by_label("Search all text").fill("TURN 8 .")
    expect(page.locator(".hit")).to_contain_text(f"dropped by Call {LONG_CALLS - 99}")
    page.get_by_role("link", name="very-long").click()
    expect(page.locator("rect.found")).to_have_count(1)
    expect(page.locator("tr", has_text="first has it")).to_contain_text("Call 5")


def the_list_has_the_filters_of_ls(page: Page, url: str, bodycut: list[str]) -> None:
    page.goto(url)
    page.get_by_label("Order").select_option("size")
    expect(page.locator("tbody a").first).to_have_text("very-long")
    page.get_by_label("Until").fill("2020-01-01")
    expect(page.locator("main")).to_contain_text("No session matches")
    page.get_by_label("Until").fill("")
    page.get_by_label("Failed").check()
    expect(page.locator("tbody a")).to_have_text(["my picture"])


def it_fits_a_phone(page: Page, url: str, bodycut: list[str]) -> None:
    page.set_viewport_size({"width": 375, "height": 700})
    find(page, url, "agent-summarise")
    label = page.locator("svg.chart text").first.bounding_box()
    assert label and label["height"] > 10
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    expect(page.locator("rect.bar").first).to_be_visible()


def a_slow_or_stopped_server_shows(page: Page, url: str, bodycut: list[str]) -> None:
    with serving(bodycut) as own:
        page.goto(own)
        expect(page.locator("tbody tr").first).to_be_visible()
        page.route("**/read/session?*", lambda route: None)
        page.locator("tbody a").first.click()
        expect(page.locator("main")).to_have_attribute("aria-busy", "true")
        page.go_back()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    page.get_by_label("Find a session").fill("x")
    expect(page.locator("body")).to_contain_text("The server does not answer")


def it_works_behind_nginx(page: Page, url: str, bodycut: list[str]) -> None:
    """With the block that the docs give."""
    docs = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    block = re.findall(r"```nginx\n(.*?)```", docs, re.DOTALL)[0]
    block = block.replace("127.0.0.1:1984", url.split("/")[2])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    server = f"server {{ listen 127.0.0.1:{port}; {block} }}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(
            f"pid nginx.pid; events {{}} http {{ access_log off; {paths} {server} }}"
        )
        nginx = ["/usr/sbin/nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
        subprocess.run(nginx, check=True)
        try:
            find(page, f"http://127.0.0.1:{port}/bodycut/?{url.split('?')[1]}", "agent-trim")
        finally:
            subprocess.run([*nginx, "-s", "stop"], check=True)


CHECKS = [
    a_picture_is_shown_as_one,
    back_and_reload_keep_the_place,
    enter_twice_goes_two_calls_on,
    new_calls_appear_each_once,
    a_trim_or_a_message_is_one_step_away,
    hits_are_marked_on_the_timeline,
    the_list_has_the_filters_of_ls,
    it_fits_a_phone,
    a_slow_or_stopped_server_shows,
    it_works_behind_nginx,
]
