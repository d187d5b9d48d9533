"""Values and exceptions as bytes, for both ends.

A value is a pickle. If it has large buffers, such as arrays, a table comes first and they follow, so that
they are used where they lie.
"""

import functools
import io
import marshal
import pickle
import struct
from collections.abc import Callable
from types import CodeType
from typing import Any

Buffer = bytes | bytearray | memoryview

# What plain pickle, which starts faster, does as well as cloudpickle.
ATOMS = frozenset({int, float, bool, str, bytes, type(None), complex})
# A buffer of this size stays out of its pickle.
LARGE = 32 << 10
_ALIGNMENT = 64
_TABLE = b"T"


@functools.cache
def _pickler() -> type[pickle.Pickler]:
    import cloudpickle

    # cloudpickle's own way with code drops the file's name, which a traceback needs.
    whole = {CodeType: lambda code: (marshal.loads, (marshal.dumps(code, 2),))}
    table = cloudpickle.Pickler.dispatch_table.new_child(whole)
    return type("Pickler", (cloudpickle.Pickler,), {"dispatch_table": table})


def dump(value: object) -> tuple[bytes, list[memoryview]]:
    buffers: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= LARGE:
            buffers.append(view)
        return view.nbytes < LARGE

    _pickler()(stream := io.BytesIO(), 5, buffer_callback=is_small).dump(value)
    return stream.getvalue(), buffers


def pack(value: object) -> list[Buffer]:
    """The pieces, to be written one after the other."""
    if type(value) in ATOMS:
        return [pickle.dumps(value, 5)]
    stream, buffers = dump(value)
    if not buffers:
        return [stream]
    sizes = [len(stream), *map(len, buffers)]
    pieces: list[Buffer] = [_TABLE + struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)]
    for part in (memoryview(stream), *buffers):
        pieces += [bytes(-len(pieces[-1]) % _ALIGNMENT), part]
    return pieces


def unpack(packed: Buffer) -> Any:
    if packed[:1] != _TABLE:
        return pickle.loads(packed)
    view = memoryview(bytearray(packed) if isinstance(packed, bytes) else packed)
    (count,) = struct.unpack_from("<Q", view, 1)
    parts, at = [], 9 + 8 * count
    for size in struct.unpack_from(f"<{count}Q", view, 9):
        at += -at % _ALIGNMENT
        parts.append(view[at : at + size])
        at += size
    return pickle.loads(parts[0], buffers=parts[1:])


# On a node, the values of the futures and shared objects in the call that is being read.
arguments: list[Any] = []


def argument(number: int) -> Any:
    return arguments[number]


class _Rebuilt:
    """Pickles as the exception, without calling a constructor that takes other arguments than its `args`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Callable[..., BaseException], tuple[object, ...]]:
        return _rebuild, (type(self.error), self.error.args, vars(self.error))


def _rebuild(kind: type[BaseException], args: tuple[object, ...], state: dict[str, object]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error


def pickle_exception(error: BaseException) -> bytes | None:
    """None if it cannot be made to come back as itself."""
    import cloudpickle

    usable = None
    for form in error, _Rebuilt(error):
        try:
            pickled: bytes = cloudpickle.dumps(form, 5)
            if str(pickle.loads(pickled)) == str(error):
                return pickled
            usable = usable or pickled
        except Exception:  # pickling runs the user's code
            continue
    return usable
