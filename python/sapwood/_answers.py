"""What an answer from the bridge means, for a call and for a command."""

import contextlib
import linecache
import pickle
import re
import signal
import subprocess
import sys
from typing import Any, TextIO

from ._errors import PoolError, RemoteTraceback, WorkerError

Detail = dict[str, Any]
_LAST_WORDS_MAX = 8000
_BARE_FRAME = re.compile(r'^  File "(.*)", line (\d+), in .*\n(?!    )', re.MULTILINE)


def show(printed: bytes, stream: TextIO | None) -> None:
    if printed and stream:
        with contextlib.suppress(OSError, ValueError):
            stream.write(printed.decode(errors="replace"))
            stream.flush()


def _with_source(frame: re.Match[str]) -> str:
    """The lines of a script or a notebook are only here."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return frame[0] + f"    {line}\n" * bool(line)


def _unanswered(detail: Detail, stderr: bytes, what: str) -> Exception:
    if not detail["node"]:
        return PoolError(detail["error"])
    cause = detail["error"]
    with contextlib.suppress(ValueError):
        cause += f" ({signal.Signals(int(cause.removeprefix('killed by signal '))).name})"
    words = stderr[-_LAST_WORDS_MAX:].decode(errors="replace").rstrip()
    return WorkerError(f"{what} failed on node {detail['node']}: {cause}" + f"\n{words}" * bool(words))


def failure_of_call(detail: Detail, value: bytes, stdout: bytes, stderr: bytes) -> BaseException | None:
    """Also shows what the call printed."""
    show(stdout, sys.stdout)
    if detail["error"] and not detail["raised"]:
        return _unanswered(detail, stderr, "the call's process")
    show(stderr, sys.stderr)
    if not detail["raised"]:
        return None
    pickled, text = pickle.loads(value)
    text = _BARE_FRAME.sub(_with_source, text)
    error: BaseException
    try:
        error = pickle.loads(pickled)
    except Exception:  # unpickling runs the user's code
        last = text.rstrip().rpartition("\n")[2]
        error = WorkerError(f"on node {detail['node']} the call raised what cannot be brought here: {last}")
    error.__cause__ = RemoteTraceback(f"on node {detail['node']}:\n{text.rstrip()}")
    return error


def outcome_of_command(
    words: list[str], detail: Detail, stdout: bytes, stderr: bytes
) -> subprocess.CompletedProcess[bytes]:
    if not detail["error"]:
        return subprocess.CompletedProcess(words, 0, stdout, stderr)
    failure = _unanswered(detail, stderr, "the command")
    if not detail["exit_code"]:
        raise failure
    raise subprocess.CalledProcessError(detail["exit_code"], words, stdout, stderr) from failure
