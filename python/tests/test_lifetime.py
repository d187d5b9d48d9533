"""Pools begin and end with their executors, and outlive faults."""

import gc
import os
import signal
import subprocess
import time

import pytest
from support import is_alive, meet, script, wait_until

import sapwood
from sapwood._bridge import find_binary


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("form", ["with pool: future.result()", "future.result()"])
def test_its_own_pool_ends_with_the_program(tmp_path, how, form):
    text = f"""
        import os, signal, time, sapwood
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = sapwood.Executor(1)
        worker = pool.submit(os.getpid).result()
        future = pool.submit(time.sleep, 1000)
        if not os.fork():
            os.read(0, 1)
            os._exit(0)
        pool.options(retries=1)
        print(worker, pool._session.bridge.process.pid, flush=True)
        {form}
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(script(tmp_path, text), **pipes) as program:
        pids = program.stdout.readline().split()
        assert len(pids) == 2 and all(is_alive(int(pid)) for pid in pids)
        program.send_signal(how)
        assert program.wait() == -how
        wait_until(lambda: not any(is_alive(int(pid)) for pid in pids))


def test_a_large_value_can_be_fetched_after_shutdown_and_then_all_ends():
    with sapwood.Executor(1) as pool:
        future = pool.submit(bytes, 1_000_000)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    assert future.result() == future.result() == bytes(1_000_000)
    wait_until(lambda: pool._session.bridge.process.returncode == 0)


def test_no_future_waits_for_a_bridge_that_has_died():
    pool = sapwood.Executor(1)
    futures = [pool.submit(time.sleep, 1000) for _ in range(20)]
    futures.append(pool.submit(abs, futures[0]))
    pool._session.bridge.process.kill()
    assert all(isinstance(future.exception(), sapwood.BrokenPool) for future in futures)
    with pytest.raises(sapwood.BrokenPool):
        pool.submit(abs, 1)
    pool.shutdown()


def test_a_pool_that_cannot_be_reached_says_why(tmp_path):
    with pytest.raises(sapwood.PoolError, match="no root has run"):
        sapwood.Executor(state=tmp_path)
    with pytest.raises(sapwood.PoolError, match="lots"):
        sapwood.Executor(slots="lots=")


def test_calls_and_shared_objects_outlive_the_root(standing, tmp_path):
    standing.node("oak", 2)
    with sapwood.Executor(join=standing.state / "client.ticket") as pool:
        shared, large = pool.put(list(range(50_000))), pool.submit(bytes, 500_000)
        large.exception()
        gate = pool.submit(meet, tmp_path, "call", 2)
        futures = [pool.submit(lambda a, b, n: a[n] + len(b), shared, large, n) for n in range(400)]
        futures[20].result()
        standing.root.kill()
        standing.root.wait()
        meet(tmp_path, "test", 1)
        futures.append(pool.submit(lambda a, _: a, 500_400, gate))
        standing.start_root()
        assert [future.result() for future in futures] == list(range(500_000, 500_401))
        del large
    wait_until(lambda: standing.ask("jobs") == [])


def test_a_shared_object_and_a_dependency_cross_to_a_node_once(standing):
    standing.node("oak", 2)
    with sapwood.Executor(state=standing.state) as pool:
        shared = pool.put(os.urandom(5_000_000))
        made = pool.submit(lambda it: it[::-1], shared)
        assert set(pool.map(lambda a, b: len(a + b), [shared] * 20, [made] * 20)) == {10_000_000}
        assert 5_000_000 < standing.nodes()["oak"]["bytes_in"] < 6_000_000


def test_a_job_that_is_cancelled_fails_its_calls_and_is_forgotten_with_its_last_value(standing):
    standing.node("oak")
    with sapwood.Executor(state=standing.state) as pool:
        large = pool.submit(bytes, 500_000)
        large.exception()
        stopped = pool.submit(time.sleep, 1000)
        wait_until(lambda: standing.ask("status", "1")["running"])
        standing.ask("cancel", "1")
        assert isinstance(stopped.exception(), sapwood.PoolError)
        assert pool.submit(len, large).result() == 500_000
        assert [job["job"] for job in standing.ask("jobs")] == [1, 2]
        del large
        gc.collect()
        wait_until(lambda: [job["job"] for job in standing.ask("jobs")] == [2])


def test_hosts_join_by_ssh_and_leave_with_the_executor(tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text(f'#!/bin/sh\nfor last; do :; done\ncd {tmp_path} && HOME=$PWD exec sh -c "$last"\n')
    ssh.chmod(0o755)
    flags = ["--listen", "127.0.0.1:0", "--ssh-command", str(ssh), "--remote-binary", find_binary()]
    with sapwood.Executor(slots=0, ssh=["2/lab1"], flags=flags) as pool:
        name, node = pool.submit(lambda: (os.environ["SAPWOOD_NODE"], os.getppid())).result()
        assert name.startswith("lab1") and pool._max_workers == 2
    wait_until(lambda: not is_alive(node))
