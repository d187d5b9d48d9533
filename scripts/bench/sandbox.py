"""Runs the program again as the first process of new namespaces.

There it has no network but its own loopback, and when it ends the kernel ends all that it started.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = "SAPWOOD_BENCH_FOLDER"
TOOLS = ("setpriv", "unshare", "nsenter", "ip", "tc")


def _command() -> list[str]:
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    return ["setpriv", "--pdeathsig", "KILL", *unshare]


def obstacle() -> str | None:
    """Why namespaces with shaped links cannot be made here."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        return f"{', '.join(missing)} not found (util-linux, iproute2)"
    trial = (
        "ip link add v0 type veth peer v1 && tc qdisc add dev v0 root tbf rate 1mbit burst 32kb latency 50ms"
    )
    tried = subprocess.run([*_command(), "sh", "-c", trial], capture_output=True, text=True, check=False)
    return (tried.stderr.strip() or "unshare failed") if tried.returncode else None


def folder() -> Path | None:
    """The temporary folder, once inside."""
    if os.getpid() != 1 or FOLDER not in os.environ:
        return None
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    return Path(os.environ[FOLDER])


def enter() -> int:
    """Runs this program with the same arguments inside, and returns its exit code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="sapwood-bench-", ignore_cleanup_errors=True) as work:
        unwanted = ("SAPWOOD_STATE", "SAPWOOD_TICKET", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
        env = {name: value for name, value in os.environ.items() if name not in unwanted} | {FOLDER: work}
        try:
            command = [*_command(), sys.executable, "-B", *sys.orig_argv[1:]]
            return subprocess.run(command, env=env, check=False).returncode
        except KeyboardInterrupt:
            return 130
