"""The tests in joblib's own test_parallel.py that it runs for every backend, run for this one."""

import types

import pytest
from joblib.test import test_parallel as suite

from sapwood._joblib import register

register()
# Its calls talk to a multiprocessing.Manager, which answers only its own process's children.
LEFT_OUT = {"test_dispatch_multiprocessing"}


def for_sapwood(test):
    """A copy whose `backend` is ours, if the test takes both threads and processes there."""
    marks = getattr(test, "pytestmark", [])
    backends = [mark for mark in marks if mark.name == "parametrize" and mark.args[0] == "backend"]
    if not backends or not {"threading", "loky"} <= {it for it in backends[0].args[1] if isinstance(it, str)}:
        return None
    copy = types.FunctionType(
        test.__code__, test.__globals__, test.__name__, test.__defaults__, test.__closure__
    )
    others = [mark for mark in marks if mark is not backends[0]]
    copy.pytestmark = [*others, pytest.mark.parametrize("backend", ["sapwood"]).mark]
    return copy


chosen = {name: for_sapwood(test) for name, test in vars(suite).items() if name.startswith("test_")}
globals().update({name: test for name, test in chosen.items() if test and name not in LEFT_OUT})
assert sum(map(bool, chosen.values())) > len(LEFT_OUT)
