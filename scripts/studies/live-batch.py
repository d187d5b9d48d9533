#!/usr/bin/env python3
"""Runs wide sleeping jobs on three sites of real processes, and compares their turnaround with the simulator's.

The simulator gets the times at which the jobs reached the root and the times they were told to sleep, so every
delay of the live pool counts against it. Exits 1 if the two differ by more than 10%.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

# The slots of each node of each site.
SITES = {"east": [4, 4], "north": [8, 8], "west": [6, 6]}
TOLERANCE = 0.10


class Job(NamedTuple):
    arrives: float
    width: int
    seconds: float


def make_jobs(count: int, seconds: float, seed: int) -> list[Job]:
    """Work arrives about twice as fast as the sites can do it, so that the policy matters."""
    chance = random.Random(seed)
    arrivals = sorted(chance.uniform(0, count * seconds / 16) for _ in range(count))
    widths = [2, 2, 2, 3, 4, 4, 6, 10]
    return [Job(at, chance.choice(widths), round(seconds * chance.uniform(0.5, 1.5), 2)) for at in arrivals]


class Pool:
    def __init__(self, sapwood: str, stack: ExitStack) -> None:
        self.sapwood = sapwood
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SAPWOOD_")}
        self.env["XDG_STATE_HOME"] = str(self.folder)

    def serve(self, *args: str) -> None:
        command = [self.sapwood, *args, "--json"]
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=log)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        if process.stdout is None or not process.stdout.readline():
            sys.exit(f"sapwood {args[0]} did not start:\n{(self.folder / 'log').read_text()}")

    def ask(self, *args: str) -> Any:
        command = [self.sapwood, *args]
        return json.loads(subprocess.check_output(command, env=self.env, cwd=self.folder))


def compare(sapwood: str, policy: str, jobs: list[Job]) -> tuple[float, float]:
    """The mean turnaround, live and simulated."""
    with ExitStack() as stack:
        pool = Pool(sapwood, stack)
        pool.serve("root", "--listen", "127.0.0.1:0", "--batch-policy", policy, "--share", "multi-pool")
        ticket = str(pool.folder / "sapwood/root/node.ticket")
        for site, nodes in SITES.items():
            for number, slots in enumerate(nodes):
                pool.serve("node", "--join", ticket, "--name", f"{site}{number}", "--site", site, f"--slots={slots}")
        began = time.monotonic()
        ids = []
        for job in jobs:
            time.sleep(max(0.0, began + job.arrives - time.monotonic()))
            flags = [f"--width={job.width}", f"--estimate={job.seconds}s"]
            ids.append(str(pool.ask("submit", *flags, "--", "sleep", str(job.seconds))))
        ended = [pool.ask("wait", job_id, "--json") for job_id in ids]

        log = pool.folder / "jobs.swf"
        with log.open("w") as out:
            for job, status in zip(jobs, ended):
                submitted = status["submitted_s"] - ended[0]["submitted_s"]
                print(status["job"], f"{submitted:.3f}", -1, job.seconds, job.width, *[-1] * 13, file=out)
        sizes = ",".join(str(sum(nodes)) for nodes in SITES.values())
        study = pool.ask("sim", "batch", str(log), "--sites", sizes, "--policy", policy, "--json")
        return mean(status["elapsed_s"] for status in ended), study["runs"][0]["mean_turnaround_s"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sapwood", default="target/release/sapwood", help="the binary")
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=20, help="the mean length of a job")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    sapwood, jobs = str(Path(args.sapwood).resolve()), make_jobs(args.jobs, args.seconds, args.seed)
    policies = ["fcfs", "easy"]
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda policy: compare(sapwood, policy, jobs), policies))
    print("| Policy | Live | Simulated | Difference |\n|---|--:|--:|--:|")
    for policy, (live, simulated) in zip(policies, results):
        print(f"| {policy} | {live:.1f} | {simulated:.1f} | {live / simulated - 1:+.1%} |")
    return int(any(abs(live / simulated - 1) > TOLERANCE for live, simulated in results))


if __name__ == "__main__":
    sys.exit(main())
