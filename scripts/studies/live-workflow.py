#!/usr/bin/env python3
"""Runs a layered workflow of sleeps under each policy, and sets its time beside the simulator's.

Exits 1 if a policy misses its simulated time by more than 10%, or MQB is not 25% ahead of KGreedy in simulation.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

KINDS = ["a=2", "b=2", "c=2", "d=2"]
SLOTS = ",".join(KINDS)


def ask(sapwood: str, folder: Path, *words: str) -> Any:
    environment = {**os.environ, "XDG_STATE_HOME": str(folder)}
    done = subprocess.run([sapwood, *words, "--json"], cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"sapwood {' '.join(words)}: {done.stderr.decode()}")
    return json.loads(done.stdout)


def serve(stack: ExitStack, sapwood: str, *words: str) -> None:
    """Starts a root or a node, waits until it is ready, and stops it with the stack."""
    process = stack.enter_context(
        subprocess.Popen([sapwood, *words, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    )
    stack.callback(process.terminate)
    if process.stdout is None or not process.stdout.readline():
        sys.exit(f"sapwood {words[0]} did not start")


def run_live(sapwood: str, job: Path, policy: str) -> float:
    """On a root with a node for each kind."""
    folder = job.parent / policy
    folder.mkdir()
    root = str(folder / "root")
    with ExitStack() as stack:
        serve(stack, sapwood, "root", "--state", root, "--listen", "127.0.0.1:0")
        for slots in KINDS:
            state = str(folder / slots)
            serve(stack, sapwood, "node", "--join", f"{root}/node.ticket", "--state", state, "--slots", slots)
        while len(ask(sapwood, folder, "tree", "--state", root)["nodes"]) <= len(KINDS):
            time.sleep(0.1)
        status = ask(sapwood, folder, "submit", str(job), "--state", root, "--policy", policy)
        return float(ask(sapwood, folder, "wait", str(status["job"]), "--state", root)["elapsed_s"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sapwood", default="sapwood")
    parser.add_argument("--shape", default="ir", help="as `sim dag --generate` takes it")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--unit", default="250ms", help="tasks last 1 to 10 of these")
    options = parser.parse_args()
    sapwood = os.path.abspath(shutil.which(options.sapwood) or options.sapwood)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = folder / "job.toml"
        shape = ["--generate", options.shape, "--seed", options.seed, "--tasks", "120", "--unit", options.unit]
        ask(sapwood, folder, "sim", "dag", *shape, "--slots", SLOTS, "--save", str(job))
        runs = ask(sapwood, folder, "sim", "dag", str(job), "--slots", SLOTS)["runs"]
        simulated: dict[str, float] = {run["policy"]: run["makespan_s"] for run in runs}
        # The tasks only sleep, so the pools can run side by side.
        with ThreadPoolExecutor(len(simulated)) as threads:
            live = dict(zip(simulated, threads.map(lambda policy: run_live(sapwood, job, policy), simulated)))
    print("| policy | simulated, s | live, s | difference |\n|---|--:|--:|--:|")
    for policy, seconds in simulated.items():
        print(f"| {policy} | {seconds:.1f} | {live[policy]:.1f} | {live[policy] / seconds - 1:+.1%} |")
    is_close = all(abs(live[policy] / seconds - 1) <= 0.1 for policy, seconds in simulated.items())
    return 0 if is_close and simulated["mqb"] <= 0.75 * simulated["kgreedy"] else 1


if __name__ == "__main__":
    sys.exit(main())
