"""Answers the node's calls. node/src/runner/persistent/frames.rs describes the bytes."""

import faulthandler
import mmap
import os
import pickle
import select
import struct
from collections.abc import Callable

from . import values

_REPLIES, _REQUESTS = 3, 4
_READY, _PRINTED, _RECALLED, _ANSWER = 1, 2, 3, 8
_RAISED, _FAILED, _IN_FILE = 1, 2, 4
_INLINE_MAX = 1024
_REPLY_MAX = 1 << 20
_FUNCTIONS_MAX = 256
# A mapping holds a descriptor for as long as any array is in it, so only large files are mapped.
_MAPPED_MIN = 1 << 20
_reply_head = struct.Struct("<BI").pack
_call_head = struct.Struct("<II").unpack_from

# Bytes, or the number of one of the call's files.
Part = bytes | int


def _read(size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(os.read(_REQUESTS, size))
        if not pieces[-1]:
            raise SystemExit
        size -= len(pieces[-1])
    return b"".join(pieces)


def _reply(kind: int, body: bytes = b"") -> None:
    frame = _reply_head(kind, len(body)) + body
    while frame:
        frame = frame[os.write(_REPLIES, frame) :]


class Worker:
    def __init__(self, home: str, initializer: bytes | None) -> None:
        self.home, self.initializer, self.pid = home, initializer, os.getpid()
        self.node = os.environ.get("SAPWOOD_NODE", "")
        self.functions: dict[bytes, Callable[..., object]] = {}
        self.values_written = 0
        self.printed = os.open(f"{home}/printed", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)

    def serve(self) -> None:
        os.dup2(self.printed, 1)
        for descriptor in _REPLIES, _REQUESTS:
            os.set_inheritable(descriptor, False)
        faulthandler.enable()
        recalls = select.poll()
        recalls.register(_REQUESTS, select.POLLIN)
        _reply(_READY)
        while True:
            batch, at = _read(int.from_bytes(_read(4), "little")), 0
            if not batch:
                _reply(_RECALLED)
            while at < len(batch) and not (at and recalls.poll(0)):
                files, length = _call_head(batch, at)
                request = at + 8 + 32 * files
                self.answer(batch[request : request + length], batch[at + 8 : request])
                at = request + length

    def load(self, part: Part, hashes: bytes) -> values.Buffer:
        """What a call changes in these bytes, no other call sees."""
        if isinstance(part, bytes):
            return part
        with open(f"{self.home}/files/{hashes[32 * part : 32 * part + 32].hex()}", "rb") as file:
            if os.fstat(file.fileno()).st_size < _MAPPED_MIN:
                return bytearray(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))

    def function(self, part: Part, hashes: bytes) -> Callable[..., object]:
        key = part if isinstance(part, bytes) else hashes[32 * part : 32 * part + 32]
        function = self.functions.get(key)
        if function is None:
            if len(self.functions) == _FUNCTIONS_MAX:
                del self.functions[next(iter(self.functions))]
            function = self.functions[key] = pickle.loads(self.load(part, hashes))
        return function

    def initialize(self, initializer: bytes) -> None:
        function, args = pickle.loads(initializer)
        function(*args)
        self.initializer = None

    def answer(self, request: bytes, hashes: bytes) -> None:
        kind, is_retried = _ANSWER, False
        try:
            parts = pickle.loads(request)
            if isinstance(parts, int):
                parts = pickle.loads(self.load(parts, hashes))
            known, call, buffers, arguments, is_retried = parts
            if self.initializer:
                self.initialize(self.initializer)
            if arguments:
                values.arguments = [values.unpack(self.load(part, hashes)) for part in arguments]
            buffers = buffers and [self.load(part, hashes) for part in buffers]
            function, args, kwargs = pickle.loads(self.load(call, hashes), buffers=buffers)
            value = (function if known is None else self.function(known, hashes))(*args, **kwargs)
            try:
                body = self.stow(values.pack(value))
            except Exception as error:
                raise self.unsendable(value, error) from error
        except BaseException as error:
            if os.getpid() != self.pid:  # the call has forked, and its child is leaving
                raise
            # The pool takes a failure for a reason to try again, and to doubt the node.
            kind |= _RAISED | _FAILED * is_retried
            body = self.stow([self.describe(error)])
        values.arguments = []
        if os.lseek(self.printed, 0, os.SEEK_END):
            self.send_printed()
        if isinstance(body, str):
            kind, body = kind | _IN_FILE, body.encode()
        _reply(kind, body)

    def stow(self, pieces: list[values.Buffer]) -> bytes | str:
        """The bytes if they are few, or else the path of a file that holds them."""
        if len(pieces) == 1 and len(pieces[0]) <= _INLINE_MAX:
            return bytes(pieces[0])
        self.values_written += 1
        with open(f"{self.home}/value-{self.values_written}", "wb") as file:
            file.writelines(pieces)
        return f".sapwood/value-{self.values_written}"

    def unsendable(self, value: object, error: Exception) -> Exception:
        if isinstance(error, OSError) and error.errno:
            return OSError(
                error.errno, f"cannot write the call's value on node {self.node}: {error.strerror}"
            )
        return pickle.PicklingError(
            f"the {type(value).__name__} that the call returned on node {self.node} cannot be pickled "
            f"({error}); return plain data, without open files, locks or generators"
        )

    def describe(self, error: BaseException) -> bytes:
        import traceback

        if type(error) is ModuleNotFoundError:
            error.msg = f"{error} on node {self.node}; install it there, or name its package in requirements="
            error.args = (error.msg,)
        below = error.__traceback__ and error.__traceback__.tb_next
        text = "".join(traceback.format_exception(type(error), error, below))
        return pickle.dumps((values.pickle_exception(error), text), 5)

    def send_printed(self) -> None:
        at = 0
        while piece := os.pread(self.printed, _REPLY_MAX, at):
            _reply(_PRINTED, piece)
            at += len(piece)
        os.ftruncate(self.printed, 0)
