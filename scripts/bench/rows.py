"""The work of each row, and who does it. Every run checks its answer."""

import json
import statistics
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from . import install
from .driver import FILES_PORT, SLEEP_S, Figures, Order, fetch_and_work, url
from .network import HEAD_ADDRESS, Host, cable, star
from .pool import Pool
from .processes import MB, Ended, Run, Words, check, memory_mb, random_file, wait_until, watch_idle
from .work import Bench, Entry

UPLINK_MBIT_S = 100
LINKS_MBIT_S = (100, 50, 10, 2)
UNEVEN_TASKS = 200
# Two of a node's keep-alive periods at least, at any scale.
WATCH_MIN_S = 4


def drive(bench: Bench, run: Run, peer: str, order: Order, head: Host | None = None) -> Figures:
    python = [*(head.enter if head else []), str(install.program(bench.peers, peer))]
    ended = run.call([*python, "-m", f"bench.drive_{peer}", json.dumps(asdict(order))])
    return dict(json.loads(ended.stdout.splitlines()[-1]))


def check_done(ended: Ended, tasks: int) -> Figures:
    check(json.loads(ended.stdout)["done"] == tasks, f"not all {tasks} tasks were done")
    return {"s": ended.seconds}


def tiny(who: str, share: float, bench: Bench, run: Run) -> Figures:
    """A slow peer does a share of the tasks, and its time is scaled up."""
    whole = bench.scaled(10_000)
    tasks = max(1, round(whole * share))
    job = ["--json", "--range", f"1..{tasks}", "--", "/bin/true"]
    if who == "run":
        figures = check_done(run.call([bench.binary, "run", "--slots", 2, *job]), tasks)
    elif who == "pool":
        pool = Pool(run, bench.binary)
        pool.root()
        pool.node("node", 2)
        figures = check_done(pool.ask("submit", "--wait", *job), tasks)
    elif who in ("xargs", "parallel"):
        flags = ["-n1", "-P2"] if who == "xargs" else ["--will-cite", "--ungroup", "-j2"]
        run.env["PARALLEL_SHELL"] = "/bin/sh"
        words: Words = [install.program(bench.peers, who), *flags, "-a", bench.lines(tasks), "/bin/true"]
        figures = {"s": run.call(words).seconds}
    else:
        figures = drive(bench, run, who, Order("tiny", tasks))
    return {"s": figures["s"] * whole / tasks}


def items(bench: Bench, run: Run) -> Figures:
    pool, count = Pool(run, bench.binary), bench.scaled(1_000_000)
    pool.root()
    pool.node("node", 2, *pool.relay()[1])
    lines = bench.lines(count)
    ended = pool.ask("submit", "--wait", "--keep-order", "--persistent", "--each-line", lines, "--", "cat")
    check(ended.stdout == lines.read_text(), "the answers are not the items")
    return {"per_s": count / ended.seconds}


def items_dask(bench: Bench, run: Run) -> Figures:
    count = bench.scaled(3000)
    return {"per_s": count / drive(bench, run, "dask", Order("items", count))["s"]}


def ideal_s(tasks: int) -> float:
    """Each worker is as fast as its link or its slot, and all together no faster than the uplink."""
    return tasks / min(UPLINK_MBIT_S / 8, sum(min(link / 8, 1 / SLEEP_S) for link in LINKS_MBIT_S))


def run_with_nodes(pool: Pool, hosts: list[Host | None], job: Words, cwd: Path) -> Ended:
    """`run` reads its inputs in place. The time includes its start, and the nodes' joining."""
    began = time.monotonic()
    root = pool.run.start([*pool.at_head, "run", "--slots", 0, *pool.serving, *job], cwd)
    wait_until("there is a ticket", pool.ticket.exists, pause_s=0.002)
    for number, host in enumerate(hosts):
        pool.run.start(pool.node_command(f"node-{number}", 1, host))
    return pool.run.finish(root, began)


def uneven(who: str, links: tuple[int, ...], bench: Bench, run: Run) -> Figures:
    folder = bench.data / "uneven"
    names = [random_file(folder / f"{task:06}", MB).name for task in range(bench.scaled(UNEVEN_TASKS))]
    sums = [line.rpartition(" ")[0] for line in run.call(["cksum", *names], folder).stdout.splitlines()]
    head, workers = star(run, UPLINK_MBIT_S, links)
    if who == "sapwood":
        job = [
            "--each-file",
            "*",
            "--out",
            str(run.folder),
            "--shell",
            "--",
            f"cksum < {{}} && sleep {SLEEP_S}",
        ]
        ended = run_with_nodes(Pool(run, bench.binary, head, HEAD_ADDRESS), [*workers], job, folder)
    else:
        run.start(
            [*head.enter, sys.executable, "-m", "http.server", "--bind", HEAD_ADDRESS, FILES_PORT], folder
        )
        retrying = "--retry 20 --retry-delay 1 --retry-connrefused"
        head.shell(f"curl -sS {retrying} -o /dev/null {url(HEAD_ADDRESS, names[0])}")
        namespaces = [worker.namespace for worker in workers]
        if who != "parallel":
            order = Order("uneven", 0, HEAD_ADDRESS, namespaces, dict(zip(names, sums, strict=True)))
            return drive(bench, run, who, order, head)
        for slot, namespace in enumerate(namespaces, 1):
            (run.folder / f"slot-{slot}").symlink_to(namespace)
        task = f"nsenter --net=slot-{{%}} sh -c '{fetch_and_work(HEAD_ADDRESS, '{}')}'"
        ended = run.call(
            [install.program(bench.peers, who), "--will-cite", f"-j{len(links)}", task, ":::", *names]
        )
    check(sorted(ended.stdout.splitlines()) == sorted(sums), "wrong checksums")
    return {"s": ended.seconds}


def shared(bench: Bench, run: Run) -> Figures:
    """The kernel counts what the relay receives on its link, headers and all."""
    size, tasks = bench.scaled(100 * MB), bench.scaled(200)
    model = random_file(bench.data / "model", size)
    head, site = Host(run), Host(run)
    pool = Pool(run, bench.binary, head, cable(0, head, site))
    pool.root()
    below = pool.relay(site)[1]
    for number in range(8):
        pool.node(f"node-{number}", 1, *below, host=site)
    # Long enough that every node takes part.
    job = [
        "--range",
        f"1..{tasks}",
        "--input",
        model.name,
        "--shell",
        "--",
        "tail -c 4096 model | cksum; sleep 0.05",
    ]
    expected = run.call(["sh", "-c", job[-1]], bench.data).stdout * tasks
    figures = {}
    for name in "first", "second":
        before = site.received(0)
        check(pool.ask("submit", "--wait", *job, cwd=bench.data).stdout == expected, "wrong checksums")
        figures[name] = (site.received(0) - before) / size
    return figures


def bulk(bench: Bench, run: Run) -> Figures:
    size = bench.scaled(1000 * MB)
    task = ["--shell", "--", "wc -c < large; tail -c 4096 large | cksum"]
    job = ["--input", random_file(bench.data / "large", size).name, "--out", str(run.folder), *task]
    ended = run_with_nodes(Pool(run, bench.binary), [None], job, bench.data)
    check(ended.stdout == run.call(["sh", "-c", task[-1]], bench.data).stdout, "the file differs")
    return {"mb_s": size / MB / ended.seconds}


def bulk_quic(bench: Bench, run: Run) -> Figures:
    size = bench.scaled(1000 * MB)
    return {"mb_s": size / MB / float(run.call([bench.examples["quic_alone"], size]).stdout)}


def queue(tasks: int, bench: Bench, run: Run) -> Figures:
    pool, tasks, mark = Pool(run, bench.binary), bench.scaled(tasks), run.folder / "first"
    lines, root = bench.lines(tasks), pool.root()
    pool.node("node", 1)
    run.env["MARK"] = str(mark)
    task = ["--env", "MARK", "--shell", "--", 'date +%s.%N > "$MARK"; sleep 1000; echo {}']
    began = time.time()
    client = pool.ask("submit", "--each-line", lines, *task)
    wait_until("a task starts", lambda: mark.exists() and mark.read_text())
    check(pool.json("status", client.stdout.strip())["total"] == tasks, "not all are queued")
    first_s = float(mark.read_text()) - began
    return {"mb": memory_mb(root.pid), "client_mb": client.peak_mb, "first_s": first_s}


def queue_peer(peer: str, share: float, bench: Bench, run: Run) -> Figures:
    figures = drive(bench, run, peer, Order("queue", bench.scaled(round(1_000_000 * share))))
    return {"mb": figures["base_mb"] + figures["growth_mb"] / share}


def start(who: str, bench: Bench, run: Run) -> Figures:
    words: Words = [bench.binary, "run", "--", "true"]
    if who != "sapwood":
        flags = ["--will-cite"] if who == "parallel" else []
        words = [install.program(bench.peers, who), *flags, "-a", bench.lines(1), "true"]
    return {"ms": 1000 * statistics.median(run.call(words).seconds for _ in range(7))}


def idle(who: str, bench: Bench, run: Run) -> Figures:
    seconds = max(WATCH_MIN_S, 6 * bench.scale)
    if who != "sapwood":
        return drive(bench, run, who, Order("idle", watch_s=seconds))
    pool = Pool(run, bench.binary)
    pool.root()
    node = pool.node("node", 2)
    pool.ask("submit", "--wait", "--", "true")
    return watch_idle(node.pid, seconds)


def entries() -> list[Entry]:
    all_links, fast_links = LINKS_MBIT_S, LINKS_MBIT_S[:-1]
    tiny_shares = {"hyperqueue": 1, "parallel": 0.1, "dask": 0.15, "taskvine": 0.15}
    queue_shares = {"hyperqueue": 0.1, "dask": 0.02, "taskvine": 0.03}
    return [
        Entry("tiny", "sapwood", partial(tiny, "run", 1), "run"),
        Entry("tiny", "xargs", partial(tiny, "xargs", 1)),
        Entry("tiny", "sapwood", partial(tiny, "pool", 1), "pool"),
        *(
            Entry("tiny", peer, partial(tiny, peer, share), share=share)
            for peer, share in tiny_shares.items()
        ),
        Entry("items", "sapwood", items),
        Entry("items", "dask", items_dask, share=0.003),
        Entry("uneven", "sapwood", partial(uneven, "sapwood", all_links)),
        Entry("uneven", "sapwood", partial(uneven, "sapwood", fast_links), "without"),
        *(
            Entry("uneven", peer, partial(uneven, peer, all_links), is_slow=True)
            for peer in ("taskvine", "dask", "hyperqueue", "parallel")
        ),
        Entry("uneven", "taskvine", partial(uneven, "taskvine", fast_links), "without", is_slow=True),
        Entry("shared", "sapwood", shared),
        Entry("bulk", "sapwood", bulk),
        Entry("bulk", "quic", bulk_quic, example="quic_alone"),
        Entry("queue", "sapwood", partial(queue, 1_000_000)),
        Entry("queue", "sapwood", partial(queue, 10_000_000), "tenfold"),
        *(
            Entry("queue", peer, partial(queue_peer, peer, share), is_slow=True, share=share)
            for peer, share in queue_shares.items()
        ),
        *(Entry("start", who, partial(start, who)) for who in ("sapwood", "xargs", "parallel")),
        Entry("idle", "sapwood", partial(idle, "sapwood")),
        *(Entry("idle", peer, partial(idle, peer), is_slow=True) for peer in ("taskvine", "dask")),
    ]
