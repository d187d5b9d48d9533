#!/usr/bin/env python3
"""Watches a real pool whose names hold markup: the page in Chromium, /metrics in promtool, `top` in tmux.

Needs chromium, promtool (Debian's prometheus) and tmux on the PATH, and `pip install playwright`.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright  # type: ignore[import-not-found,unused-ignore]

JOB = "<img src=x onerror=\"document.title='ran'\">&amp;"
NODE = "<script>document.title='ran'<\\script>\\\"é"
LOG = "</pre><h1>not a title</h1>"
PATIENCE_S = 60
DESK: Any = {"width": 1280, "height": 600}
PHONE: Any = {"width": 360, "height": 740}
QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


class Pool:
    def __init__(self, binary: Path, stack: ExitStack) -> None:
        self.binary, self.stack = str(binary), stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.state = self.folder / "root"
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("SAPWOOD_")}
        self.env |= {"XDG_STATE_HOME": str(self.folder), "SAPWOOD_LOG": "error"}
        listen = ["--listen", "127.0.0.1:0", "--http", "0", "--http-token"]
        self.root, ready = self.serve("root", "--state", str(self.state), *listen)
        self.url, self.token = ready["http"], (self.state / "http.token").read_text().strip()
        self.serve("node", "--join", ready["node_ticket"], "--name", NODE, "--slots", "2")
        self.env["SAPWOOD_STATE"] = str(self.state)

    def serve(self, *args: str) -> tuple[subprocess.Popen[bytes], Any]:
        process = subprocess.Popen([self.binary, *args, "--json"], env=self.env, stdout=subprocess.PIPE)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        assert process.stdout
        return process, json.loads(process.stdout.readline())

    def run(self, *args: str) -> int:
        command = [self.binary, *args]
        ran = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, check=False)
        return ran.returncode


def check_metrics(pool: Pool) -> None:
    request = urllib.request.Request(pool.url + "metrics", headers={"Authorization": f"Bearer {pool.token}"})
    text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
    assert b"\nsapwood_tasks_failed_total 1\n" in text, text
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)


def check_top(pool: Pool) -> None:
    def tmux(*args: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(pool.folder / "tmux"), *args]
        return subprocess.check_output(command, env=pool.env, text=True)

    def shows(text: str) -> None:
        wait_until(f"top shows {text}", lambda: text in tmux("capture-pane", "-p"))

    top = f"echo before; {shlex.quote(pool.binary)} top; echo status $?; sleep {PATIENCE_S}"
    tmux("new-session", "-d", "-x", "140", "-y", "24", "sh", "-c", top)
    pool.stack.callback(tmux, "kill-session")
    for text in (JOB, NODE, "limited by", "nodes 1-2 of 2"):
        shows(text)
    tmux("send-keys", "/", "script", "Enter")
    shows("nodes 1-1 of 1")
    tmux("send-keys", "q")
    shows("before\nstatus 0")


def check_live_job(pool: Pool, page: Page, look: Callable[[str], None]) -> None:
    """Starts and ends on the overview."""
    gate, name = pool.folder / "gate", "a job with a long name, " * 4
    script = r"""echo begun; until [ -e "$GATE" ]; do sleep 0.1; done; echo "later {}"
        until [ -e "$GATE.2" ]; do sleep 0.1; done; seq 100000 >&2; printf '\033[31mthe end\033[0m\n' >&2; exit 1"""
    pool.stack.callback(gate.with_suffix(".2").touch)
    pool.stack.callback(gate.touch)

    # The new job's row comes in above these, and the totals change beside the selection.
    link = page.get_by_role("link", name=JOB)
    link.focus()
    link.evaluate("link => getSelection().selectAllChildren(link)")
    assert (
        pool.run(
            "submit", "--name", name, "--env", f"GATE={gate}", "--range", "1..2", "--shell", "--", script
        )
        == 0
    )
    expect(page.locator("#job-3")).to_contain_text("running")
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == JOB
    elapsed = page.locator("#job-3 td").nth(10)
    elapsed.evaluate("cell => getSelection().selectAllChildren(cell)")
    expect(page.get_by_role("status")).to_contain_text("not updated")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.get_by_role("status")).to_be_hidden()

    page.set_viewport_size(PHONE)
    expect(page.locator("#job-3 progress")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    look("phone")
    page.set_viewport_size(DESK)

    page.get_by_role("link", name=name).click()
    expect(page.locator("#running pre")).to_have_text(["begun"] * 2)
    expect(page.locator("#failed")).to_have_text("No task has failed.")
    gate.touch()
    expect(page.locator("#running-2 pre")).to_have_text("begun later 2")
    look("running")
    gate.with_suffix(".2").touch()
    expect(page.locator("#failed section")).to_have_count(2)
    expect(page.locator("#running section")).to_have_count(0)
    log = page.locator("#failed-1-stderr .log")
    assert log.inner_text().endswith("100000\nthe end")
    above, below = log.evaluate(
        """log => { const [box, text] = [log, log.firstChild].map(it => it.getBoundingClientRect());
                    return [box.top - text.top, text.bottom - box.bottom]; }"""
    )
    assert above > 1000 and below <= 0, (above, below)
    page.get_by_role("link", name="All jobs").click()


def check_page(pool: Pool, screenshots: Path | None) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        page = browser.new_page(viewport=DESK)
        expect.set_options(timeout=PATIENCE_S * 1000)

        def look(name: str) -> None:
            assert page.title() != "ran" and page.locator("img, td script").count() == 0
            expect(page.locator("h1")).to_have_count(1)
            if screenshots:
                page.screenshot(path=screenshots / f"{name}.png")

        page.goto(pool.url)
        page.get_by_label("token").fill("wrong")
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("not this root's token")
        page.get_by_label("token").fill(pool.token)
        page.get_by_role("button").click()
        expect(page.locator("#nodes")).to_contain_text(NODE)
        expect(page.locator("#summary")).to_contain_text("limited by")
        expect(page.locator("th").first).to_have_css("position", "sticky")
        # The page must find this job by itself.
        assert pool.run("submit", "--name", "later", "--needs", "gpu=1", "--", "true") == 0
        expect(page.locator("#jobs")).to_contain_text("no connected node has any gpu")
        look("overview")
        check_live_job(pool, page, look)

        page.get_by_role("link", name=JOB).click()
        expect(page.locator("h1")).to_have_text(f"Job 1: {JOB}")
        expect(page.locator("pre")).to_have_text(LOG)
        look("job")

        page.goto(f"{pool.url}job/999?token={pool.token}")
        expect(page.locator(".lead")).to_contain_text("job 999")
        page.get_by_role("link", name="All jobs").click()
        expect(page.locator("#nodes")).to_contain_text(NODE)
        pool.root.terminate()
        expect(page.get_by_role("alert")).to_contain_text("No answer from the root")
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/debug/sapwood")
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if missing := [tool for tool in ("chromium", "promtool", "tmux") if not shutil.which(tool)]:
        parser.error(f"not on the PATH: {', '.join(missing)}")
    with ExitStack() as stack:
        pool = Pool(args.binary.resolve(), stack)
        script = '[ {} != 3 ] || { echo "$LOG" >&2; exit 7; }'
        job = ["--name", JOB, "--range", "1..8", "--env", f"LOG={LOG}", "--shell", "--", script]
        assert pool.run("submit", "--wait", *job) == 1
        check_metrics(pool)
        check_top(pool)
        check_page(pool, args.screenshots)
    print("ok: /metrics, top and the page")


if __name__ == "__main__":
    main()
