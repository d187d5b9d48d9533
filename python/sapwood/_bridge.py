"""The `sapwood bridge` process, and the frames to and from it. src/bridge/messages.rs describes them."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import struct
import subprocess
import sysconfig
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from sapwood_worker.values import Buffer

from ._errors import BrokenPool, PoolError

_LENGTHS = struct.Struct("<QQ")
GONE = "the executor's sapwood process has ended"


def find_binary() -> str:
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    folders = [*(sysconfig.get_path("scripts", scheme) for scheme in schemes), *os.get_exec_path()]
    found = os.environ.get("SAPWOOD_BINARY") or shutil.which("sapwood", path=os.pathsep.join(folders))
    if not found:
        raise PoolError("the `sapwood` command was not found; install the wheel, or set SAPWOOD_BINARY")
    return found


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)
        self.socket, self.reader = end, end.makefile("rb")

    def send(self, head: object, data: bytes = b"") -> None:
        """If the bridge has gone, whoever reads finds out."""
        text = json.dumps(head).encode()
        with contextlib.suppress(OSError):
            self.socket.sendall(_LENGTHS.pack(len(text), len(data)) + text + data, socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[Any, bytes]:
        try:
            head_length, length = _LENGTHS.unpack(self.reader.read(_LENGTHS.size))
            head, data = json.loads(self.reader.read(head_length)), self.reader.read(length)
        except (OSError, ValueError, struct.error):
            raise BrokenPool(GONE) from None
        if len(data) < length:
            raise BrokenPool(GONE)
        return head, data

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


class Parcel:
    """Bytes in a file that the bridge sends on when a call needs them. The file goes with this object."""

    def __init__(self, bridge: "Bridge", pieces: Iterable[Buffer]) -> None:
        self.bridge, self.name = bridge, next(bridge.numbers)
        with open(f"{bridge.folder}/{self.name}", "wb") as file:
            file.writelines(pieces)

    def __del__(self) -> None:
        if self.bridge.is_open:
            with contextlib.suppress(OSError):
                os.unlink(f"{self.bridge.folder}/{self.name}")


class Bridge:
    def __init__(self, flags: Sequence[str], ticket: str | None) -> None:
        # Not among the flags, which any user of the machine can read.
        env = None if ticket is None else os.environ | {"SAPWOOD_TICKET": ticket}
        binary, self.is_open = find_binary(), False
        (orders, stdin), (questions, stdout) = socket.socketpair(), socket.socketpair()
        self.orders, self._questions = Channel(orders), Channel(questions)
        self.numbers, self._asking = itertools.count(), threading.Lock()
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            with stdin, stdout:
                # In a session of its own it outlives Ctrl-C, and cleans up when its sockets close.
                self.process = subprocess.Popen(
                    [binary, "bridge", "--json", *flags],
                    stdin=stdin.fileno(),
                    stdout=stdout.fileno(),
                    env=env,
                    start_new_session=True,
                )
            undo.callback(self.end)
            try:
                event = self.orders.receive()[0]
            except BrokenPool:
                # Flags are refused as by any command, on stdout.
                said = self._questions.reader.read()
                raise PoolError(json.loads(said)["error"]["message"] if said else GONE) from None
            if "refused" in event:
                raise PoolError(event["refused"])
            undo.pop_all()
        self.folder: str = event["ready"]["folder"]
        self.slots: int = event["ready"]["slots"]
        self.is_open = True

    def ask(self, question: object) -> str | None:
        """Returns why it was refused, if it was."""
        with self._asking:
            number = next(self.numbers)
            self._questions.send([number, question])
            # Replies to questions that Ctrl-C cut short come first.
            while (reply := self._questions.receive()[0])[0] != number:
                pass
        cause: str | None = reply[1]
        return cause

    def fetch(self, blob: dict[str, Any]) -> bytearray:
        path = f"{self.folder}/{next(self.numbers)}"
        try:
            if cause := self.ask({"fetch": {"blob": blob, "path": path}}):
                raise PoolError(f"cannot fetch the call's value: {cause}")
            with open(path, "rb") as file:
                file.readinto(packed := bytearray(blob["size"]))
            return packed
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def end(self) -> None:
        """Stops whatever still runs, and waits for that."""
        self.is_open = False
        with contextlib.suppress(OSError):
            self.orders.socket.shutdown(socket.SHUT_WR)
        self.process.wait()

    def close(self) -> None:
        self.orders.close()
        self._questions.close()

    def disown(self) -> None:
        """In a forked child, whose copies of the sockets would hide the parent's death."""
        self.is_open = False
        null = os.open(os.devnull, os.O_RDWR)
        for channel in self.orders, self._questions:
            if (descriptor := channel.socket.fileno()) >= 0:
                os.dup2(null, descriptor, inheritable=False)
        os.close(null)
