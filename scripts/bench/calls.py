"""The rows of the Python package, beside other executors."""

import compileall
import shutil
from functools import partial
from pathlib import Path

from .driver import Figures, Order
from .network import Host, cable
from .pool import Pool
from .processes import MB, Run
from .rows import drive
from .work import Bench, Entry

PACKAGES = Path(__file__).resolve().parents[2] / "python"
LINK_MBIT_S = 200
# So that each takes a few seconds.
MANY = {"sapwood": 100_000, "processes": 20_000, "ray": 5000, "dask": 1500}
SERIAL = {"sapwood": 3000, "processes": 5000, "ray": 1000, "dask": 200}


def drive_python(bench: Bench, run: Run, order: Order, head: Host | None = None) -> Figures:
    """The package is compiled first, as pip would leave it."""
    installed = bench.data / "packages"
    if not installed.exists():
        shutil.copytree(PACKAGES, installed, ignore=shutil.ignore_patterns("tests", "__pycache__"))
        compileall.compile_dir(installed, quiet=1)
    run.env["PYTHONPATH"] = f"{installed}:{run.env.get('PYTHONPATH', '')}"
    run.env |= {
        "SAPWOOD_BINARY": str(bench.binary),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_TMPDIR": str(run.folder.parent),
    }
    return drive(bench, run, "python", order, head)


def calls(work: str, who: str, count: int, bench: Bench, run: Run) -> Figures:
    return drive_python(bench, run, Order(work, bench.scaled(count), who=who))


def standing(work: str, count: int, bench: Bench, run: Run) -> Figures:
    pool = Pool(run, bench.binary)
    pool.root()
    pool.node("node", 2)
    return drive_python(bench, run, Order(work, bench.scaled(count), who="sapwood", state=str(pool.state)))


def array(who: str, bench: Bench, run: Run) -> Figures:
    """Two workers at one site. The kernel counts what the site receives, headers and all."""
    head, site = Host(run), Host(run)
    order = Order(
        "array", 100, cable(0, head, site), [site.namespace] * 2, who=who, size=bench.scaled(200 * MB)
    )
    for host in head, site:
        host.shape(0, LINK_MBIT_S)
    if who == "sapwood":
        pool = Pool(run, bench.binary, head, order.address)
        pool.root()
        below = pool.relay(site)[1]
        for number in range(2):
            pool.node(f"node-{number}", 1, *below, host=site)
        order.state = str(pool.state)
    return drive_python(bench, run, order, head) | {"crossed": site.received(0) / order.size}


def entries() -> list[Entry]:
    entry = partial(Entry, is_python=True)
    return [
        *(entry("calls", who, partial(calls, "many", who, count)) for who, count in MANY.items()),
        entry("calls", "sapwood", partial(standing, "many", MANY["sapwood"]), "standing"),
        *(entry("serial", who, partial(calls, "serial", who, count)) for who, count in SERIAL.items()),
        entry("serial", "sapwood", partial(standing, "serial", SERIAL["ray"]), "standing"),
        *(entry("first", who, partial(calls, "first", who, 1)) for who in MANY),
        *(entry("array", who, partial(array, who)) for who in ("sapwood", "dask")),
    ]
