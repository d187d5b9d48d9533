"""Calls, and the lines that they wait in.

A call can be cancelled until it leaves its lane. So a lane lets out few while they are slow to come back, and
thousands while they are quick.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ._bridge import Parcel
from ._futures import Future, Stored
from ._options import Options
from ._program import Files
from ._requests import Pickled

# A lane lets out two calls for each slot, and up to this many more while they come back within QUICK_S.
_EXTRA_MAX = 8192
_QUICK_S = 0.3


@dataclass(slots=True, eq=False)
class Lane:
    waiting: "deque[Call]" = field(default_factory=deque)
    # Only the sender writes the first, and only the reader the others.
    sent: int = 0
    answered: int = 0
    extra: int = 0

    def has_room(self, slots: int) -> bool:
        return self.sent - self.answered < 2 * slots + 2 + self.extra

    def note_answer(self, took_s: float) -> None:
        self.answered += 1
        self.extra = min(self.extra + 2, _EXTRA_MAX) if took_s < _QUICK_S else max(self.extra - 1, 0)


@dataclass(slots=True, eq=False)
class Call:
    future: Future[Any]
    options: Options
    # For a call of a function.
    program: Files = ()
    pickled: Pickled | None = None
    # For a command, its words and where what it leaves goes if it fails.
    command: tuple[list[str], str | None] | None = None
    unmet: int = 0
    # They must outlast the call.
    files: Sequence[Parcel | Stored] = ()
    lane: Lane | None = None
    sent_at: float = 0
