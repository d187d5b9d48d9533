"""Futures and shared objects. In a call's arguments, each stands for its value."""

import concurrent.futures
import pickle
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from sapwood_worker import values

from ._bridge import Bridge, Parcel

T = TypeVar("T")


class _Pickling(threading.local):
    # Those in the call that this thread is pickling.
    found: "list[Reference] | None" = None


pickling = _Pickling()


class Reference:
    bridge: Bridge

    def __reduce__(self) -> tuple[Callable[[int], Any], tuple[int]]:
        if pickling.found is None:
            raise pickle.PicklingError("a future or a shared object can only be part of a call")
        pickling.found.append(self)
        return values.argument, (len(pickling.found) - 1,)


class Shared(Reference, Generic[T]):
    """What `Executor.put` returns. Give it to calls in place of the object."""

    def __init__(self, parcel: Parcel) -> None:
        self.bridge, self.parcel = parcel.bridge, parcel


class Stored:
    """A large value, which the root keeps until this object has gone."""

    def __init__(
        self, name: dict[str, Any], fetched: Callable[[int], None], gone: Callable[[int, int], None]
    ):
        self.name, self.fetched, self.gone = name, fetched, gone
        self.fetching, self.is_here = threading.Lock(), False
        self.value: Any = None

    def get(self, bridge: Bridge) -> Any:
        with self.fetching:
            if not self.is_here:
                self.value, self.is_here = unpack(bridge.fetch(self.name["blob"])), True
                self.fetched(id(self))
        return self.value

    def __del__(self) -> None:
        self.gone(id(self), self.name["job"])


def unpack(packed: values.Buffer) -> Any:
    try:
        return values.unpack(packed)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        raise pickle.UnpicklingError(
            f"the call's value cannot be read here ({error!r}); install what it needs, or return plain data"
        ) from error


class Future(Reference, concurrent.futures.Future[T]):
    # The value as a later call takes it. A command's has no such form.
    packed: bytes | Stored | None = None

    def __init__(self, bridge: Bridge, tell_cancelled: Callable[["Future[Any]"], None]) -> None:
        super().__init__()
        self.bridge, self._tell_cancelled = bridge, tell_cancelled

    def result(self, timeout: float | None = None) -> T:
        try:
            value = super().result(timeout)
            return self.packed.get(self.bridge) if isinstance(self.packed, Stored) else value
        finally:
            del self  # or the exception's traceback would hold the future that holds it

    def cancel(self) -> bool:
        if is_cancelled := super().cancel():
            self._tell_cancelled(self)
        return is_cancelled
