"""Waiting, programs of a user's, and a standing pool on loopback."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from sapwood._bridge import find_binary


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not (found := holds()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return found


def meet(folder, name, count):
    """Returns once so many calls are here at once."""
    Path(folder, str(name)).write_text(str(os.getpid()))
    return wait_until(lambda: len(os.listdir(folder)) >= count)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def script(folder, text):
    (folder / "main.py").write_text(textwrap.dedent(text))
    return [sys.executable, str(folder / "main.py")]


def printed_by(folder, text):
    ended = subprocess.run(script(folder, text), cwd=folder, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


class Standing:
    def __init__(self, folder):
        self.folder, self.state, self.processes = folder, folder / "root", []
        self.start_root()

    def start(self, *words, prefix=(), env=None):
        command = [*prefix, find_binary(), *map(str, words), "--json"]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | (env or {})
        process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=self.folder, env=env)
        self.processes.append(process)
        assert process.stdout.readline()
        return process

    def start_root(self):
        self.root = self.start("root", "--state", self.state, "--listen", "127.0.0.1:0")

    def node(self, name, slots=1, **how):
        own = ["--name", name, "--slots", slots, "--state", self.folder / name]
        self.start("node", "--join", self.state / "node.ticket", *own, **how)
        wait_until(lambda: name in self.nodes())

    def ask(self, *words):
        return json.loads(subprocess.check_output([find_binary(), *words, "--state", self.state, "--json"]))

    def nodes(self):
        return {node["name"]: node for node in self.ask("tree")["nodes"]}

    def stop(self):
        for process in reversed(self.processes):
            process.terminate()
            process.communicate()
