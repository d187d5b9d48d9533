#!/usr/bin/env python3
"""Reads the rate and the bound off the live page in Chromium, while a shaped link holds a job back.

Needs what watch.py and namespaces.py need.
"""

import argparse
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))

from bench import sandbox
from bench.network import Host, cable
from bench.pool import Pool
from bench.processes import MB, Failure, Run, fresh_run, random_file
from playwright.sync_api import sync_playwright  # type: ignore[import-not-found,unused-ignore]
from watch import QUIET_BROWSER

LINK_MBIT_S = 4
FILES, FILE_BYTES = 300, 100_000
# Of a packet, what is left after the headers of Ethernet, IP, UDP and QUIC.
PAYLOAD_SHARE = 0.95
TOLERANCE = 0.1
# So many updates in a row must be right. A stall of a busy machine spoils those of the next 10 s.
READINGS = 3
SUMMARY = re.compile(r"([\d.]+) tasks/s of a possible ([\d.]+), limited by the link to far")


class Here(Host):
    """This process's own namespace, where the browser can reach the page."""

    def __init__(self, run: Run) -> None:
        self.run, self.pid, self.enter = run, os.getpid(), []


def watch_link(run: Run, binary: Path) -> str:
    head, far = Here(run), Host(run)
    pool = Pool(run, binary, head, cable(0, head, far))
    head.shape(0, LINK_MBIT_S)
    pool.serving = [*pool.serving, "--http", "0"]
    url = json.loads(run.printed(pool.root()))["http"]
    pool.node("far", 8, host=far)
    for number in range(FILES):
        random_file(run.folder / f"in/{number}", FILE_BYTES)
    truth = LINK_MBIT_S * MB / 8 * PAYLOAD_SHARE / FILE_BYTES
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        page = browser.new_page()
        page.goto(url)
        pool.ask("submit", "--each-file", "in/*", "--shell", "--", "test -s {} && sleep 0.5")
        seen, right, deadline = [], 0, time.monotonic() + FILES / truth
        while right < READINGS:
            if time.monotonic() > deadline:
                raise Failure(f"the link allows {truth} tasks/s, and the page said:\n" + "\n".join(seen))
            page.wait_for_timeout(2000)
            seen.append(page.locator(".lead").inner_text())
            told = SUMMARY.fullmatch(seen[-1])
            is_right = told and all(abs(float(shown) / truth - 1) <= TOLERANCE for shown in told.groups())
            right = right + 1 if is_right else 0
        browser.close()
    return f"the link allows {truth} tasks/s; update {len(seen)} of the page says {seen[-1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/debug/sapwood")
    args = parser.parse_args()
    if not (folder := sandbox.folder()):
        if obstacle := sandbox.obstacle():
            print(f"skipped: network namespaces cannot be made here: {obstacle}")
            return 0
        return sandbox.enter()
    try:
        with fresh_run(folder / "link") as run:
            print(f"ok: {watch_link(run, args.binary.resolve())}")
    except Failure as failure:
        print(f"FAILED: {failure}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
