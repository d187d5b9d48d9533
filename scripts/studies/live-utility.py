#!/usr/bin/env python3
"""Overloads real pools with jobs that have a value, and compares what the root's policies earn.

Each policy gets a new root and two nodes, and the same jobs at the same moments. Tasks sleep, so the pools run
side by side. Fails unless every other policy earns more than fcfs.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

SAPWOOD = os.environ.get("SAPWOOD", "sapwood")
NODES, SLOTS_PER_NODE = 2, 2
SLOTS = NODES * SLOTS_PER_NODE
# Long enough that a busy machine's delays in starting processes do not decide the result.
TASK_S = 4.0


@dataclass
class Job:
    arrives_s: float
    value: float
    flags: list[str]


def draw(seed: int, count: int, load: float) -> list[Job]:
    rng = random.Random(seed)
    mean_work_s = 4.5 * TASK_S
    jobs, now = [], 0.0
    for _ in range(count):
        tasks, task_s, value = rng.randint(1, 8), TASK_S * rng.uniform(0.5, 1.5), rng.randint(1, 100)
        alone_s = -(-tasks // SLOTS) * task_s
        flags = ["--range", f"1..{tasks}", "--estimate", f"{task_s:.3f}s", "--value", str(value)]
        flags += ["--deadline", f"{alone_s * rng.uniform(1.5, 3):.3f}s"]
        flags += ["--preemptible"] * (rng.random() < 0.5)
        jobs.append(Job(now, value, [*flags, "--shell", "--", f"sleep {task_s:.3f} # {{}}"]))
        now += rng.expovariate(load * SLOTS / mean_work_s)
    return jobs


@contextmanager
def served(env: dict[str, str], *args: str) -> Iterator[None]:
    command = [SAPWOOD, *args, "--json"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            if server.stdout is None or not server.stdout.readline():
                sys.exit(f"did not start: {' '.join(command)}")
            yield
        finally:
            server.terminate()


def earn(policy: str, jobs: list[Job]) -> dict[str, Any]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        env = {name: value for name, value in os.environ.items() if not name.startswith("SAPWOOD_")}
        env["XDG_STATE_HOME"] = folder

        def run(*args: str) -> str:
            return subprocess.run([SAPWOOD, *args], env=env, check=True, capture_output=True, text=True).stdout

        stack.enter_context(served(env, "root", "--listen", "127.0.0.1:0", "--utility-policy", policy))
        for node in range(NODES):
            flags = ["--name", f"n{node}", "--slots", str(SLOTS_PER_NODE)]
            stack.enter_context(served(env, "node", "--join", f"{folder}/sapwood/root/node.ticket", *flags))
        began = time.monotonic()

        def submit(job: Job) -> None:
            time.sleep(max(0.0, began + job.arrives_s - time.monotonic()))
            run("submit", *job.flags)

        # Side by side, so that a slow submission does not delay the next and lighten the load.
        with ThreadPoolExecutor(len(jobs)) as threads:
            list(threads.map(submit, jobs))
        while (totals := json.loads(run("value", "--json")))["jobs"]:
            time.sleep(3)
        if totals["on_time"] + totals["late"] != len(jobs):
            sys.exit(f"{policy}: not every job was done: {totals}")
        return dict(totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=30)
    parser.add_argument("--load", type=float, default=3.0, help="work offered over what the slots can do")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    policies = ["fcfs", "ndp-ruu", "learned"]
    sums = dict.fromkeys(policies, 0.0)
    print("| Seed | Offered |", " | ".join(f"`{policy}`" for policy in policies), "|")
    print("|--:" * (2 + len(policies)) + "|")
    workloads = [draw(seed, args.jobs, args.load) for seed in args.seeds]
    with ThreadPoolExecutor(len(policies) * len(workloads)) as threads:
        runs = [[threads.submit(earn, policy, jobs) for policy in policies] for jobs in workloads]
    for seed, jobs, row in zip(args.seeds, workloads, runs, strict=True):
        earned = [run.result()["earned"] for run in row]
        for policy, value in zip(policies, earned, strict=True):
            sums[policy] += value
        cells = " | ".join(f"{value:.0f}" for value in earned)
        print(f"| {seed} | {sum(job.value for job in jobs):.0f} | {cells} |")
    for policy in policies[1:]:
        print(f"{policy} earns {sums[policy] / max(sums['fcfs'], 1e-9):.2f} times what fcfs does")
    sys.exit(any(sums[policy] <= sums["fcfs"] for policy in policies[1:]))


if __name__ == "__main__":
    main()
