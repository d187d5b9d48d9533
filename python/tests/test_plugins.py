"""joblib, Dask, and the examples."""

import os
import subprocess
import sys
from pathlib import Path

import dask
import joblib
import pytest
from support import printed_by

EXAMPLES = Path(__file__).parents[2] / "examples/python"


def test_joblib_runs_on_the_given_pool_and_raises_what_a_call_raised(pool):
    with joblib.parallel_config(backend="sapwood", executor=pool):
        nodes = joblib.Parallel()(joblib.delayed(os.getenv)("SAPWOOD_NODE") for _ in range(50))
        assert len(nodes) == 50 and all(nodes)
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in range(-20, 20))


def test_joblib_knows_the_backend_though_it_is_imported_later(tmp_path):
    text = """
        import os, sys, sapwood
        assert "joblib" not in sys.modules
        import joblib
        with joblib.parallel_config(backend="sapwood"):
            print(os.getpid() in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(3)))
    """
    assert printed_by(tmp_path, text) == "False\n"


def test_dask_takes_the_pool_as_its_scheduler(pool):
    parts = [dask.delayed(lambda n: n * bool(os.getenv("SAPWOOD_NODE")))(n) for n in range(30)]
    assert dask.compute(dask.delayed(sum)(parts), scheduler=pool) == (435,)


@pytest.mark.parametrize(("name", "said"), [("grid_search", "gamma: 0.001"), ("optuna_search", "x: 2")])
def test_example(name, said):
    assert subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], text=True) == f"best {said}\n"
