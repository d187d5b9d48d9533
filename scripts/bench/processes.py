"""Starting, timing and weighing the processes of one run."""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

Words = Sequence[str | Path | int | float]
Process = subprocess.Popen[bytes]
MB = 1_000_000
PATIENCE_S = 150.0


class Failure(Exception):
    """A run that failed, hung or gave a wrong answer."""


def check(holds: object, complaint: str) -> None:
    if not holds:
        raise Failure(complaint)


def wait_until(what: str, holds: Callable[[], object], patience_s: float = 30, pause_s: float = 0.01) -> None:
    deadline = time.monotonic() + patience_s
    while not holds():
        check(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(pause_s)


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """The peak of resident memory, or with VmRSS its present size."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    sizes = [int(line.split()[1]) * 1024 / MB for line in lines if line.startswith(field)]
    check(sizes, f"process {pid} has ended")
    return sizes[0]


def cpu_s(pid: int) -> float:
    """Of all its threads, and none of its children."""
    # Linux's id for the CPU clock of a process; /proc counts only in steps of 10 ms.
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError as error:
        raise Failure(f"process {pid} has ended") from error


def family(pid: int) -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(") ")[2].split()[:2]
            if int(parent) == pid and state != "Z":
                children.append(int(stat.parent.name))
    return [pid, *(member for child in children for member in family(child))]


def watch_idle(pid: int, seconds: float) -> dict[str, float]:
    """What a process and its helpers use while they have nothing to do."""
    time.sleep(1)
    members = family(pid)
    before = sum(map(cpu_s, members))
    time.sleep(seconds)
    percent = 100 * (sum(map(cpu_s, members)) - before) / seconds
    return {"core_percent": percent, "mb": sum(memory_mb(member, "VmRSS") for member in members)}


def random_file(path: Path, size: int) -> Path:
    """Kept for later runs, and on disk already so that no run pays for writing it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for offset in range(0, size, MB):
                file.write(os.urandom(min(MB, size - offset)))
            file.flush()
            os.fdatasync(file)
    return path


@dataclass
class Ended:
    seconds: float
    stdout: str
    peak_mb: float


class Run:
    """A folder and the processes started in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[Process] = []
        self.env = os.environ | {name: str(folder) for name in ("XDG_STATE_HOME", "TMPDIR", "HOME")}

    def start(self, words: Words, cwd: Path | None = None) -> Process:
        # A child's peak memory starts from this process's, so bring that down to its present size.
        Path("/proc/self/clear_refs").write_text("5")
        stem = self.folder / f"process-{len(self.started)}"
        with stem.with_suffix(".out").open("wb") as out, stem.with_suffix(".err").open("wb") as err:
            process = subprocess.Popen(
                [str(word) for word in words],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=cwd or self.folder,
                env=self.env,
                start_new_session=True,
            )
        self.started.append(process)
        return process

    def printed(self, process: Process, stream: str = "out") -> str:
        return (self.folder / f"process-{self.started.index(process)}.{stream}").read_text(errors="replace")

    def finish(
        self, process: Process, began: float, expect: int = 0, patience_s: float = PATIENCE_S
    ) -> Ended:
        watchdog = threading.Timer(patience_s, os.kill, [process.pid, signal.SIGKILL])
        watchdog.daemon = True
        watchdog.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        watchdog.cancel()
        code = process.returncode = os.waitstatus_to_exitcode(status)
        if code != expect:
            how = "hung" if seconds >= patience_s else f"exited with {code}"
            raise Failure(f"{process.args!r} {how}: {self.printed(process, 'err')[-1500:]}")
        return Ended(seconds, self.printed(process), usage.ru_maxrss * 1024 / MB)

    def call(
        self, words: Words, cwd: Path | None = None, expect: int = 0, patience_s: float = PATIENCE_S
    ) -> Ended:
        began = time.monotonic()
        return self.finish(self.start(words, cwd), began, expect, patience_s)


def _reap() -> bool:
    """Whether no child is left. Orphans come here, as to any first process of a namespace."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return True
    return False


@contextlib.contextmanager
def fresh_run(folder: Path) -> Iterator[Run]:
    """Leaves no process and no file for the next run."""
    folder.mkdir()
    try:
        yield (run := Run(folder))
    finally:

        def all_gone() -> bool:
            for pid in family(os.getpid())[1:]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for process in run.started:
                process.wait()
            return _reap()

        wait_until("the run's processes have ended", all_gone)
        shutil.rmtree(folder)
