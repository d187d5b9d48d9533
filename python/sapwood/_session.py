"""The calls of one executor, from `submit` to their futures' ends.

    submit ─▶ inbox ─▶ sender: dependencies ─▶ lane ─▶ bridge ─▶ reader ─▶ future

Whatever has gathered goes in one frame.
"""

import atexit
import logging
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from ._answers import Detail, failure_of_call, outcome_of_command
from ._bridge import GONE, Bridge
from ._errors import BrokenPool
from ._futures import Future, Stored, unpack
from ._lanes import Call, Lane
from ._program import COMMAND
from ._requests import Pickler

_FRAME_BYTES = 128 << 10


class Session:
    def __init__(self, flags: Sequence[str], ticket: str | None) -> None:
        self.bridge = Bridge(flags, ticket)
        self.pickler = Pickler(self.bridge)
        self.is_closing = self.is_broken = False
        self.unfinished: dict[Future[Any], Call] = {}
        # Finalizers use it too, which no other queue would bear.
        self._inbox: queue.SimpleQueue[Call | Callable[[], object] | None] = queue.SimpleQueue()
        self._lanes: dict[str, Lane] = {}
        self._sent: dict[int, Call] = {}
        self._unfetched: set[int] = set()
        self._finished = threading.Event()
        self._stuck = ""
        reader = threading.Thread(target=self._read, name="sapwood-reader", daemon=True)
        sender = threading.Thread(target=self._send, args=[reader], name="sapwood-sender", daemon=True)
        # A future keeps its session, and should not keep these.
        self._threads = weakref.WeakSet([reader, sender])
        _sessions.add(self)
        reader.start()
        sender.start()

    def check_open(self) -> None:
        if self.is_broken:
            raise BrokenPool(GONE)
        if self.is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def new_future(self) -> Future[Any]:
        return Future(self.bridge, self._tell_cancelled)

    def add(self, call: Call) -> None:
        # Listed first, so that the sender cannot finish between the check and the call's arrival.
        self.unfinished[call.future] = call
        try:
            self.check_open()
        except RuntimeError:
            self.unfinished.pop(call.future, None)
            self._inbox.put(None)
            raise
        self._inbox.put(call)

    def close(self) -> None:
        self.is_closing = True
        self._inbox.put(None)

    def cancel_waiting(self) -> None:
        for future in reversed(self.unfinished.copy()):
            future.cancel()

    def cancel_unstarted(self) -> None:
        """Calls that a free slot is about to take count as started."""
        self._inbox.put(self._let_all_out)
        self._inbox.put(self.cancel_waiting)

    def wait(self) -> None:
        if threading.current_thread() not in self._threads:
            self._finished.wait()

    def abort(self) -> None:
        """Also stops the calls that run."""
        self.close()
        self.cancel_waiting()
        self.bridge.end()
        self.wait()

    def _tell_cancelled(self, future: Future[Any]) -> None:
        self._inbox.put(partial(self._drop, future, CancelledError()))

    def _tell_fetched(self, value: int) -> None:
        self._unfetched.discard(value)
        self._inbox.put(None)

    def _tell_gone(self, value: int, job: int) -> None:
        self._unfetched.discard(value)
        self._inbox.put(partial(self.bridge.orders.send, {"release": job}))

    def _send(self, reader: threading.Thread) -> None:
        while not (self.is_closing and not self.unfinished):
            self._take_inbox()
            self._let_all_out()
        self.bridge.orders.send("finish")
        # The bridge stays for as long as a future might ask it for a large value.
        while self._unfetched and not self.is_broken:
            self._finished.set()
            self._take_inbox()
        self.bridge.end()
        reader.join()
        self.bridge.close()
        _sessions.discard(self)
        self._finished.set()

    def _take_inbox(self) -> None:
        for _ in range(max(1, self._inbox.qsize())):
            item = self._inbox.get()
            if isinstance(item, Call):
                self._admit(item)
            elif item:
                item()

    def _admit(self, call: Call) -> None:
        if call.pickled and call.pickled[3]:
            needed = {it for it in call.pickled[3] if isinstance(it, Future)}
            call.unmet = len(needed)
            # A future keeps its callbacks, so they hold the call only by its future.
            tell = partial(self._tell_ended, [call.future])
            for future in needed:
                future.add_done_callback(tell)
        if not call.unmet:
            self._line_up(call)

    def _tell_ended(self, waiter: list[Future[Any]], needed: Any) -> None:
        self._inbox.put(partial(self._note_ended, waiter, needed))

    def _note_ended(self, waiter: list[Future[Any]], needed: Future[Any]) -> None:
        call = self.unfinished.get(waiter[0]) if waiter else None
        if call and needed.cancelled():
            call.future.cancel()
        elif call and (error := needed.exception()) is not None:
            self._drop(call.future, error)
        elif call:
            call.unmet -= 1
            if call.unmet:
                return
            self._line_up(call)
        waiter.clear()

    def _line_up(self, call: Call) -> None:
        call.lane = self._lanes.get(call.options.lane) or self._lanes.setdefault(call.options.lane, Lane())
        call.lane.waiting.append(call)

    def _drop(self, future: Future[Any], error: BaseException) -> None:
        """Ends a call that has not been sent, or that will get no answer."""
        if self.unfinished.pop(future, None) and (future.running() or future.set_running_or_notify_cancel()):
            future.set_exception(error)

    def _let_all_out(self) -> None:
        for name, lane in list(self._lanes.items()):
            self._let_out(lane)
            if not lane.waiting and lane.sent == lane.answered:
                del self._lanes[name]

    def _let_out(self, lane: Lane) -> None:
        batch: list[tuple[int, int, list[object]]] = []
        requests, first, now = bytearray(), None, time.monotonic()
        while lane.waiting and lane.has_room(self.bridge.slots):
            call = lane.waiting.popleft()
            if call.future not in self.unfinished:
                continue
            if not call.future.set_running_or_notify_cancel():
                del self.unfinished[call.future]
                continue
            try:
                if call.pickled:
                    request, call.files = self.pickler.request(call.pickled, call.options.is_retried)
            except OSError as error:
                self._drop(call.future, error)
                continue
            number, call.sent_at, call.pickled = next(self.bridge.numbers), now, None
            self._sent[number] = call
            lane.sent += 1
            if call.command:
                words, keep_failed = call.command
                order = {
                    "id": number,
                    "options": call.options.with_command(words),
                    "keep_failed": keep_failed,
                }
                self.bridge.orders.send({"command": order})
                continue
            is_alike = first and first.options is call.options and first.program is call.program
            if first and (not is_alike or len(requests) > _FRAME_BYTES):
                self._send_calls(first, batch, requests)
                batch, requests, first = [], bytearray(), None
            first = first or call
            batch.append((number, len(request), [file.name for file in call.files] if call.files else []))
            requests += request
        if first:
            self._send_calls(first, batch, requests)

    def _send_calls(self, first: Call, batch: object, requests: bytearray) -> None:
        options, files = first.options, [(path, parcel.name) for path, parcel in first.program]
        kind = {"serial": options.serial, "options": options.with_command(COMMAND), "files": files}
        self.bridge.orders.send({"calls": {"kind": kind, "calls": batch}}, bytes(requests))

    def _read(self) -> None:
        try:
            while True:
                self._take_event(*self.bridge.orders.receive())
        except BrokenPool:
            pass
        finally:
            self.is_broken = not self.is_closing or bool(self.unfinished or self._unfetched)
            self._inbox.put(self._drop_all)
            self.close()

    def _drop_all(self) -> None:
        for future in self.unfinished.copy():
            self._drop(future, BrokenPool(GONE))
        self._sent.clear()

    def _take_event(self, event: dict[str, Any], data: bytes) -> None:
        if "slots" in event:
            self.bridge.slots = event["slots"]
            self._inbox.put(None)
        elif event.get("stuck", self._stuck) != self._stuck:
            self._stuck = event["stuck"]
            logging.getLogger("sapwood").warning("sapwood: calls are waiting: %s", self._stuck)
        elif "answers" in event:
            calls = [self._sent.pop(answer[0], None) for answer in event["answers"]]
            self._make_room([call for call in calls if call])
            at = 0
            for call, (_, length, detail) in zip(calls, event["answers"], strict=True):
                end = at + length + (detail["stdout"] + detail["stderr"] if detail else 0)
                if call:
                    self._conclude(call, data[at : at + length], detail, data[at + length : end])
                at = end
            if self.is_closing:
                self._inbox.put(None)

    def _make_room(self, answered: list[Call]) -> None:
        now = time.monotonic()
        for call in answered:
            assert call.lane
            call.lane.note_answer(now - call.sent_at)
        for lane in {call.lane for call in answered}:
            if lane and lane.waiting:
                self._inbox.put(None)
            elif lane and lane.sent == lane.answered and self._inbox.empty():
                lane.extra = 0

    def _conclude(self, call: Call, packed: bytes, detail: Detail | None, logs: bytes) -> None:
        future, value, error = call.future, None, None
        try:
            if detail:
                stdout, stderr = logs[: detail["stdout"]], logs[detail["stdout"] :]
                if call.command:
                    value = outcome_of_command(call.command[0], detail, stdout, stderr)
                else:
                    error = failure_of_call(detail, packed, stdout, stderr)
            if detail and detail["stored"]:
                future.packed = Stored(detail["stored"], self._tell_fetched, self._tell_gone)
                self._unfetched.add(id(future.packed))
            elif error is None and not call.command:
                future.packed, value = packed, unpack(packed)
        except Exception as failure:
            error = failure.with_traceback(None)
        try:
            future.set_result(value) if error is None else future.set_exception(error)
        finally:
            del self.unfinished[future]


_sessions: set[Session] = set()


@atexit.register
def _end_sessions() -> None:
    """As with Python's own executors, the program waits for its calls. After Ctrl-C it does not."""
    try:
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            for session in list(_sessions):
                session.close()
                session.wait()
    finally:
        for session in list(_sessions):
            session.abort()


def _disown_sessions() -> None:
    for session in _sessions:
        session.is_broken = True
        session._finished.set()
        session.bridge.disown()
    _sessions.clear()


os.register_at_fork(after_in_child=_disown_sessions)
