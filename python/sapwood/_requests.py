"""Turns a call into a request, and the files that it refers to. `sapwood_worker.serve` reads them."""

import functools
import hashlib
import operator
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from sapwood_worker import values
from sapwood_worker.values import ATOMS, LARGE

from ._bridge import Bridge, Parcel
from ._futures import Future, Reference, Shared, Stored, pickling

_REQUEST_MAX = 64 << 10
# A longer function is worth a file, once it is called twice.
_FUNCTION_INLINE_MAX = 1024
# A cache that is full is emptied.
_FUNCTIONS_MAX = 256
_READS_MAX = 1000

Part = bytes | Parcel | Stored
# The function unless it is in the call's pickle, that pickle, its buffers, and the references in it.
Pickled = tuple[Part | None, Part, list[Part], list[Reference]]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


@functools.lru_cache(_FUNCTIONS_MAX)
def _names_in(code: CodeType) -> list[str]:
    return list({name: None for inner in codes_in(code) for name in inner.co_names})


def _goes_by_name(thing: Any) -> bool:
    module = sys.modules.get(thing.__module__) if thing.__module__ != "__main__" else None
    return getattr(module, thing.__qualname__, None) is thing


def _all_read_by(function: object) -> list[object] | None:
    """All that the function's pickle depends on, or None if some of that can change in place."""
    read, opened = [function], set()
    for thing in read:
        kind = type(thing)
        if kind in ATOMS or kind is ModuleType or kind is CodeType or id(thing) in opened:
            continue
        opened.add(id(thing))
        if isinstance(thing, FunctionType | BuiltinFunctionType | type) and _goes_by_name(thing):
            continue
        if isinstance(thing, FunctionType) and len(read) < _READS_MAX:
            read += thing.__code__, thing.__defaults__
            read += map(thing.__globals__.get, _names_in(thing.__code__))
            read += (*vars(thing).values(), *(thing.__kwdefaults__ or {}).values())
            try:
                read += [cell.cell_contents for cell in thing.__closure__ or ()]
            except ValueError:  # a variable that has no value yet
                return None
        elif type(thing) is tuple and len(read) + len(thing) < _READS_MAX:
            read += thing
        else:
            return None
    return read


def _dump(value: object) -> tuple[bytes, list[memoryview], list[Reference]]:
    outer, found = pickling.found, list[Reference]()
    pickling.found = found
    try:
        return *values.dump(value), found
    finally:
        pickling.found = outer


def _is_small(value: Any) -> bool:
    kind = type(value)
    return kind in ATOMS and (kind is not str and kind is not bytes or len(value) < LARGE)


class Pickler:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        # Equal bytes share a file for as long as any call needs it.
        self._parcels: weakref.WeakValueDictionary[bytes, Parcel] = weakref.WeakValueDictionary()
        self._unchanged: dict[int, tuple[list[object], Part]] = {}
        self._seen: dict[bytes, Parcel | None] = {}

    def parcel(self, content: values.Buffer) -> Parcel:
        digest = hashlib.sha256(content).digest()
        return self._parcels.get(digest) or self._parcels.setdefault(digest, Parcel(self.bridge, [content]))

    def _part(self, content: bytes) -> Part:
        return content if len(content) < LARGE else self.parcel(content)

    def _function(self, function: Callable[..., object]) -> Part | None:
        """None if it is to be pickled with its arguments, as a worker must not keep it from call to call."""
        read = _all_read_by(function)
        before, part = self._unchanged.get(id(function), ([], b""))
        if read and len(read) == len(before) and all(map(operator.is_, read, before)):
            return part
        if not read and not isinstance(function, FunctionType):
            return None
        pickled, buffers, references = _dump(function)
        if buffers or references:
            return None
        if len(self._unchanged) + len(self._seen) >= _FUNCTIONS_MAX:
            self._unchanged, self._seen = {}, {}
        part = self._part(pickled)
        if _FUNCTION_INLINE_MAX < len(pickled) < LARGE:
            if pickled not in self._seen:
                self._seen[pickled] = None
                return part
            part = self._seen[pickled] = self.parcel(pickled)
        if read:
            self._unchanged[id(function)] = read, part
        return part

    def _apart(self, value: object) -> object:
        """A long text travels by itself, so that calls that differ in other arguments share it."""
        if type(value) in (bytes, str) and not _is_small(value):
            return Shared(self.parcel(pickle.dumps(value, 5)))
        return value

    def pickle(
        self, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Pickled:
        known = self._function(function)
        if known is not None and all(map(_is_small, args)) and all(map(_is_small, kwargs.values())):
            return known, self._part(pickle.dumps((None, args, kwargs), 5)), [], []
        args, kwargs = tuple(map(self._apart, args)), {name: self._apart(it) for name, it in kwargs.items()}
        call, buffers, references = _dump((function if known is None else None, args, kwargs))
        if any(reference.bridge is not self.bridge for reference in references):
            raise ValueError("it has a future or a shared object of another executor; pass the value itself")
        return known, self._part(call), list(map(self.parcel, buffers)), references

    def _value(self, reference: Reference) -> Part:
        if isinstance(reference, Future):
            if reference.packed is None:
                return self._part(pickle.dumps(reference.result(), 5))
            return reference.packed if isinstance(reference.packed, Stored) else self._part(reference.packed)
        assert isinstance(reference, Shared)
        return reference.parcel

    def request(self, pickled: Pickled, is_retried: bool) -> tuple[bytes, list[Parcel | Stored]]:
        """The futures in it must have succeeded."""
        known, call, buffers, references = pickled
        files: list[Parcel | Stored] = []
        if type(known) is bytes and type(call) is bytes and not buffers and not references:
            request = pickle.dumps((known, call, (), (), is_retried), 5)
        else:

            def refer(part: Part | None) -> bytes | int | None:
                if part is None or isinstance(part, bytes):
                    return part
                files.append(part)
                return len(files) - 1

            arguments = [refer(self._value(reference)) for reference in references]
            request = pickle.dumps(
                (refer(known), refer(call), [*map(refer, buffers)], arguments, is_retried), 5
            )
        if len(request) > _REQUEST_MAX:
            return pickle.dumps(len(files), 5), [*files, self.parcel(request)]
        return request, files
