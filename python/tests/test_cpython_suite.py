"""CPython's tests of executors, as Debian's libpython3.11-testsuite installs them.

Its classes for one kind of executor look at threads, processes and queues of that kind, and are left out.
"""

import pickle

import pytest

import sapwood

suite = pytest.importorskip("test.test_concurrent_futures")
if not hasattr(suite, "ExecutorDeadlockTest"):
    pytest.skip("this Python lays its tests out otherwise", allow_module_level=True)


@pytest.fixture(autouse=True)
def as_sapwood(monkeypatch):
    """The tests' own scripts take the executor from `concurrent.futures`, by its name.

    Given a variable, they keep the environment, and with it PYTHONPATH.
    """
    run = suite.assert_python_ok
    ours = "from concurrent.futures import Executor", "from sapwood import Executor"
    monkeypatch.setattr(
        suite, "assert_python_ok", lambda *args: run(*(it.replace(*ours) for it in args), PYTHONUTF8="1")
    )
    # What breaks a ProcessPoolExecutor fails one call here, with its own cause.
    monkeypatch.setattr(suite, "BrokenProcessPool", (sapwood.WorkerError, SystemExit, pickle.UnpicklingError))


class Base(suite.ExecutorMixin, suite.BaseTestCase):
    executor_type = sapwood.Executor


class TestExecutor(suite.ExecutorTest, Base):
    test_map_chunksize = suite.ProcessPoolExecutorTest.test_map_chunksize


class TestWait(suite.WaitTests, Base):
    pass


class TestAsCompleted(suite.AsCompletedTests, Base):
    pass


class TestInitializer(suite.InitializerMixin, Base):
    pass


class TestShutdown(suite.ExecutorShutdownTest, Base):
    pass


class TestDeadlock(suite.ExecutorDeadlockTest, Base):
    executor_type = staticmethod(lambda max_workers, mp_context=None: sapwood.Executor(max_workers))
    test_shutdown_deadlock_pickle = None  # joins a thread of ProcessPoolExecutor's

    def get_context(self):
        return None
