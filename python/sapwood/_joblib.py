"""The joblib backend: `joblib.parallel_config(backend="sapwood", executor=pool)`."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, SequentialBackend

from ._executor import Executor


@functools.cache
def _own_pool() -> Executor:
    """Kept to the program's end, so that its workers serve one `Parallel` after another."""
    return Executor()


class SapwoodBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_timeout = True

    def __init__(self, executor: Executor | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self._executor = executor
        self._futures: set[Future[Any]] = set()

    @property
    def executor(self) -> Executor:
        return self._executor or _own_pool()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """scikit-learn sends joblib's settings along with its calls. On a node, they run in turn."""
        return SequentialBackend, ()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run the calls here and not in the pool.
        return max(2, self.executor._max_workers + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], object] | None = None) -> Future[Any]:
        future = self.executor.submit(func)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        running = [future for future in self._futures.copy() if not future.cancel() and not future.done()]
        # As joblib does with its own workers. On a pool that others may share, the calls run to their end.
        if running and not self._executor:
            pool = _own_pool()
            _own_pool.cache_clear()
            pool.terminate()

    def terminate(self) -> None:
        self.reset_batch_stats()


def register() -> None:
    register_parallel_backend("sapwood", SapwoodBackend)
