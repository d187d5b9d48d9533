from concurrent.futures import BrokenExecutor


class PoolError(RuntimeError):
    """The pool cannot be started or reached, or has refused a call."""


class BrokenPool(PoolError, BrokenExecutor):
    """The executor's `sapwood` process has gone, and it takes no more calls."""


class WorkerError(PoolError):
    """A call gave no answer: its process crashed, ran out of time or memory, or could not start."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised. Its text says where."""
