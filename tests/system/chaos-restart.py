#!/usr/bin/env python3
"""Kills a root whose journal holds a million results of an unfinished job, and times its return."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sapwood", default=str(Path(__file__).parents[2] / "target/release/sapwood"))
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--restarts", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sapwood-restart-") as state:
        serve = [
            args.sapwood,
            "root",
            "--state",
            state,
            "--listen",
            "127.0.0.1:0",
            "--json",
            "--log-level",
            "error",
        ]

        def start(*flags: str) -> subprocess.Popen[bytes]:
            root = subprocess.Popen([*serve, *flags], stdout=subprocess.PIPE)
            assert root.stdout and root.stdout.readline(), "the root did not start"
            return root

        def ask(command: str, *words: str) -> Any:
            return json.loads(
                subprocess.check_output([args.sapwood, command, "--state", state, "--json", *words])
            )

        root = start("--slots", "2")
        try:
            # The last task waits for its retry, so the job stays unfinished and must be read back.
            answer = f"for line in open(0): assert int(line) <= {args.tasks}; print(flush=True)"
            retry = ["--retries", "1", "--retry-delay", "1h"]
            ask(
                "submit",
                "--range",
                f"1..{args.tasks + 1}",
                *retry,
                "--persistent",
                "--",
                sys.executable,
                "-c",
                answer,
            )
            while ask("status", "1")["done"] < args.tasks:
                time.sleep(1)
            waits, usages = [], []
            root.kill()
            root.wait()
            for _ in range(args.restarts):
                began = time.monotonic()
                root = start()
                status = ask("status", "1")
                waits.append(time.monotonic() - began)
                assert (status["done"], status["waiting"]) == (args.tasks, 1), status
                root.kill()
                usages.append(os.wait4(root.pid, 0)[2])
                root.returncode = 0
        finally:
            root.kill()
        report = {
            "tasks": args.tasks,
            "journal_bytes": (Path(state) / "journal.sqlite").stat().st_size,
            "serves_after_s": round(statistics.median(waits), 2),
            "cpu_s": round(statistics.median(usage.ru_utime + usage.ru_stime for usage in usages), 2),
        }
        print(json.dumps(report))


if __name__ == "__main__":
    main()
