"""Calls, their values and their failures, on a pool of the executor's own."""

import asyncio
import concurrent.futures as cf
import ctypes
import os
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import meet, printed_by, wait_until

import sapwood


def echo(*args, **kwargs):
    return args, kwargs


def test_values_of_every_size_come_back_to_their_own_calls(pool):
    sizes = [0, 1, 1000, 1024, 1025, 32_000, 33_000, 65_536, 70_000, 3_000_000]
    texts = [bytes([at]) * size for at, size in enumerate(sizes)]
    assert list(pool.map(echo, texts)) == [((text,), {}) for text in texts]
    assert pool.submit(echo, *[texts[5]] * 2, texts[5][1:], fn=texts[5][2:]).result()[1] == {
        "fn": texts[5][2:]
    }
    assert list(pool.map(abs, range(0, -5000, -1))) == list(range(5000))


def test_it_serves_wait_callbacks_and_asyncio(pool):
    futures, called = [pool.submit(pow, 2, n) for n in range(5)], []
    for future in futures:
        future.add_done_callback(lambda it: called.append(it.result()))
    assert cf.wait(futures).done == set(cf.as_completed(futures)) == set(futures)
    wait_until(lambda: sorted(called) == [1, 2, 4, 8, 16])

    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 3, 4)

    assert asyncio.run(main()) == 81


def test_a_callback_can_fetch_a_large_value(pool):
    seen = []
    pool.submit(bytes, 1_000_000).add_done_callback(lambda it: seen.append(len(it.result())))
    assert wait_until(lambda: seen) == [1_000_000]


def test_functions_of_the_main_program_see_its_variables_as_they_are_at_each_submit(tmp_path):
    text = """
        import dataclasses, sapwood
        @dataclasses.dataclass
        class Point:
            x: int
        def helper(): return factor
        def scaled(x): return x * helper()
        def total(): return sum(items)
        with sapwood.Executor(1) as pool:
            items, futures = [], []
            for factor in 1, 2, 2, 3:
                items.append(factor)
                futures += pool.submit(scaled, 10), pool.submit(total)
            print([it.result() for it in futures], pool.submit(lambda p: Point(p.x + 1), Point(1)).result() == Point(2))
    """
    assert printed_by(tmp_path, text) == "[10, 1, 20, 3, 20, 5, 30, 8] True\n"


def test_futures_are_dependencies_wherever_they_are_in_a_call(pool):
    large, small = pool.submit(np.arange, 100_000), pool.submit(int, "3")
    total = pool.submit(lambda it, by: int(it["a"][0].sum()) * by + len(large), {"a": [large]}, by=small)
    assert total.result() == 4_999_950_000 * 3 + 100_000
    assert not large.packed.is_here


def test_a_failure_or_a_cancel_runs_down_a_long_chain(pool, tmp_path):
    gate = pool.submit(lambda: meet(tmp_path, "call", 2) / 0)
    chains = [[pool.submit(abs, gate)], [pool.submit(abs, gate)]]
    for chain in chains:
        for _ in range(2000):
            chain.append(pool.submit(abs, chain[-1]))
    assert chains[0][0].cancel()
    assert not cf.wait(chains[0], timeout=60).not_done and chains[0][-1].cancelled()
    meet(tmp_path, "test", 1)
    assert isinstance(chains[1][-1].exception(), ZeroDivisionError)


def test_a_shared_array_is_mapped_and_no_call_sees_what_another_wrote(pool):
    def spoil(array):
        before, array[0] = float(array[0]), 9
        return before, array.flags.owndata, array.ctypes.data % 64, float(array[1:].sum())

    array = np.ones(1_000_000)
    shared = pool.put(array)
    array[0] = 5
    assert set(pool.map(spoil, [shared] * 6)) == {(1, False, 0, 999_999)}
    assert set(pool.map(spoil, [array] * 6)) == {(5, False, 0, 999_999)}
    for size in 3, 5000, 500_000:
        back = pool.submit(np.ones, (size, 2), order="F").result()
        assert back.flags.writeable and back.flags.f_contiguous and back.sum() == 2 * size


def test_more_files_than_a_worker_keeps(pool):
    shared = [pool.put(number) for number in range(700)]
    assert list(pool.map(abs, shared + shared[:20])) == [*range(700), *range(20)]


def test_slow_calls_after_quick_ones_do_not_wait_behind_each_other(pool, tmp_path):
    quick = [pool.submit(abs, n) for n in range(3000)]
    slow = [pool.submit(meet, str(tmp_path), n, 2) for n in range(2)]
    quick += [pool.submit(abs, n) for n in range(100)]
    assert all(it.result() for it in slow) and len(cf.wait(quick).done) == 3100


def test_each_call_runs_once_though_batches_are_recalled(pool, tmp_path):
    def note(path, number):
        with open(path, "a") as file:
            file.write(f"{number}\n")
        time.sleep(0.04 + number / 100_000 if number % 150 == 149 else 0)

    list(pool.map(note, [str(tmp_path / "ran")] * 3000, range(3000)))
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(3000))


def test_a_cancelled_call_never_runs(tmp_path):
    with sapwood.Executor(1) as one:
        futures = [one.submit(meet, tmp_path, number, 2) for number in range(20)]
        assert all(future.cancel() for future in futures[10:])
        meet(tmp_path, "test", 1)
    assert sorted(os.listdir(tmp_path)) == [*"0123456789", "test"]


class Picky(Exception):
    def __init__(self, code, place):
        super().__init__(f"{code} at {place}")
        self.code = code


def test_an_exception_comes_back_as_itself_with_its_traceback(pool):
    def fail(error):
        raise error()

    error = pool.submit(fail, lambda: Picky(3, "home")).exception()
    assert (type(error), str(error), error.code) == (Picky, "3 at home", 3)
    assert "on node" in str(error.__cause__) and "raise error()" in str(error.__cause__)
    assert pool.submit(sys.exit, 4).exception().code == 4
    assert len(str(pool.submit(fail, lambda: ValueError("x" * 200_000)).exception())) == 200_000
    error = pool.submit(fail, lambda: ValueError(threading.Lock())).exception()
    assert isinstance(error, sapwood.WorkerError) and "ValueError" in str(error)


def test_a_worker_that_dies_fails_one_call_with_the_cause(pool, capsys):
    def crash():
        print("last words")
        ctypes.string_at(0)

    causes = {"SIGSEGV": (crash,), "exit code 3": (os._exit, 3), "without answering": (os._exit, 0)}
    for cause, call in causes.items():
        futures = [pool.submit(*call) if n == 150 else pool.submit(abs, n) for n in range(300)]
        with pytest.raises(sapwood.WorkerError, match=f"on node .*{cause}"):
            futures.pop(150).result()
        assert [it.result() for it in futures] == [n for n in range(300) if n != 150]
    assert capsys.readouterr().out == "last words\n"


def test_a_timeout_fails_one_call(pool):
    hasty = pool.options(timeout=1.5)
    with pytest.raises(sapwood.WorkerError, match="timed out"):
        hasty.submit(time.sleep, 100).result()
    assert hasty.submit(abs, -1).result() == 1


def test_retries_cover_exceptions(pool, tmp_path):
    def third_time():
        (tmp_path / str(len(os.listdir(tmp_path)))).touch()
        return 1 / (len(os.listdir(tmp_path)) > 3)

    assert isinstance(pool.options(retries=1).submit(third_time).exception(), ZeroDivisionError)
    assert pool.options(retries=1).submit(third_time).result() == 1
    assert len(os.listdir(tmp_path)) == 4


def test_what_a_call_prints_reaches_the_user_before_its_result(pool, capsys):
    def talk():
        print("ünï" * 500_000)
        subprocess.run("echo child; echo complaint >&2", shell=True, check=True)
        return sys.stdin.read()

    assert pool.submit(talk).result() == ""
    assert capsys.readouterr() == ("ünï" * 500_000 + "\nchild\n", "complaint\n")


def test_what_cannot_travel_says_where_and_what_to_do(pool):
    with pytest.raises(pickle.PicklingError, match="the call of id cannot be pickled.*inside the function"):
        pool.submit(id, threading.Lock()).result()
    with pytest.raises(pickle.PicklingError, match="returned on node .* return plain data"):
        pool.submit(threading.Lock).result()
    with pytest.raises(ModuleNotFoundError, match="'absent_one' on node .*requirements="):
        pool.submit(__import__, "absent_one").result()
    with sapwood.Executor(1) as other, pytest.raises(pickle.PicklingError, match="another executor"):
        other.submit(abs, pool.put(1)).result()


def test_options_are_checked_at_once_and_reach_the_worker(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for bad, cause in ({"timeout": "soon"}, "soon"), ({"needs": "gpu=1"}, "offers"), ({"input": "x"}, "x"):
        with pytest.raises(ValueError, match=cause):
            pool.options(**bad)
    with pytest.raises(TypeError, match="retry"):
        pool.options(retry=1)
    for text in "one", "two":
        (tmp_path / "data").write_text(text)
        view = pool.options(env={"A": "b c"}, needs={"cpu": 2}).options(input=["data"])
        seen = view.submit(lambda: (os.environ["A"], os.environ["SAPWOOD_CPUS"], open("data").read()))  # noqa: SIM115
        assert seen.result() == ("b c", "2", text)


def test_a_command_takes_and_leaves_files(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_text("sap")
    ended = pool.command("tr a-z A-Z < a > b; echo {#} '{{x}}'", input=["a"], output=["b"]).result()
    assert (ended.stdout, (tmp_path / "b").read_text()) == (b"{#} {{x}}\n", "SAP")
    with pytest.raises(sapwood.PoolError, match="overwrite"):
        pool.command(["touch", "b"], output="b").result()
    error = pool.command("echo why >&2; touch log; exit 7", keep_failed="kept").exception()
    assert (error.returncode, error.stderr, os.listdir("kept")) == (7, b"why\n", ["log"])
    with pytest.raises(sapwood.WorkerError, match="not found"):
        pool.command(["no-such-program"]).result()
