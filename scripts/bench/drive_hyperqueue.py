"""HyperQueue through its Python package, whose server and workers are threads of this process."""

import ctypes
import multiprocessing
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hyperqueue import Client, Job, LocalCluster  # type: ignore[import-not-found]
from hyperqueue.cluster import WorkerConfig  # type: ignore[import-not-found]

from .driver import Figures, Order, fetch_and_work, grown, obey
from .processes import check, memory_mb

CLONE_NEWUTS = 0x04000000
SERVER = Path("hyperqueue").absolute()
LIBC = ctypes.CDLL(None)


def start(order: Order) -> Any:
    # Workers dial the server's host name, so this process gets a name of its own that they can reach.
    check(LIBC.unshare(CLONE_NEWUTS) == 0, "no namespace for the host name")
    socket.sethostname(order.address)
    cluster = LocalCluster(str(SERVER))

    def add_worker(namespace: str, slots: int) -> None:
        # The worker's thread, and so its tasks, inherit this thread's namespace.
        if namespace:
            check(LIBC.setns(os.open(namespace, os.O_RDONLY), 0) == 0, f"cannot enter {namespace}")
        cluster.start_worker(WorkerConfig(cores=slots))

    for namespace, slots in order.workers():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(add_worker, namespace, slots).result()
    return cluster


def job_of(commands: list[list[str]]) -> Any:
    job = Job()
    for command in commands:
        job.program(command, stdout=None, stderr=None)
    return job


def timed(order: Order, commands: list[list[str]]) -> Figures:
    cluster, job = start(order), job_of(commands)
    client, began = cluster.client(), time.monotonic()
    check(client.wait_for_jobs([client.submit(job)]), "a task failed")
    return {"s": time.monotonic() - began}


def tiny(order: Order) -> Figures:
    return timed(order, [["/bin/true"]] * order.tasks)


def uneven(order: Order) -> Figures:
    scripts = [
        f'[ "$({fetch_and_work(order.address, name)})" = "{sum_}" ]' for name, sum_ in order.sums.items()
    ]
    return timed(order, [["sh", "-c", script] for script in scripts])


def submit_sleepers(tasks: int) -> None:
    Client(SERVER).submit(job_of([["sleep", str(1000 + task)] for task in range(tasks)]))


def queue(order: Order) -> Figures:
    """The client is another process, so that its Python objects do not count."""
    _cluster, before = start(order), memory_mb(os.getpid())
    client = multiprocessing.get_context("spawn").Process(target=submit_sleepers, args=[order.tasks])
    client.start()
    client.join()
    check(client.exitcode == 0, "the submission failed")
    return grown(before, memory_mb(os.getpid()))


if __name__ == "__main__":
    obey({"tiny": tiny, "uneven": uneven, "queue": queue})
