"""Hosts as network namespaces, joined by veth and shaped by `tc tbf`."""

from collections.abc import Sequence
from pathlib import Path

from .processes import Run, wait_until

HEAD_ADDRESS = "10.77.0.1"


class Host:
    """A namespace, which lasts as long as the run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.pid = run.start(["unshare", "--net", "sleep", "infinity"]).pid
        self.namespace = f"/proc/{self.pid}/ns/net"
        self.enter = enter(self.namespace)
        ours = Path("/proc/self/ns/net").readlink()
        wait_until("the namespace exists", lambda: Path(self.namespace).readlink() != ours, pause_s=0.001)
        self.shell("ip link set lo up")

    def shell(self, script: str) -> None:
        self.run.call([*self.enter, "sh", "-ec", script])

    def shape(self, subnet: int, mbit_s: float) -> None:
        """Limits what this host sends into a subnet."""
        self.shell(f"tc qdisc add dev net{subnet} root tbf rate {mbit_s}mbit burst 32kb latency 50ms")

    def received(self, subnet: int) -> int:
        """Bytes, as the kernel counts them."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split(":")[1].split()[0]) for line in lines if f"net{subnet}:" in line)


def enter(namespace: str) -> list[str]:
    return ["nsenter", f"--net={namespace}"] if namespace else []


def cable(subnet: int, upper: Host, lower: Host) -> str:
    """Makes `upper` 10.77.SUBNET.1, which it returns, and `lower` .2 with its default route there."""
    device, prefix = f"net{subnet}", f"10.77.{subnet}"
    upper.shell(f"ip link add {device} type veth peer name {device} netns {lower.pid}")
    for host, number in (upper, 1), (lower, 2):
        host.shell(f"ip address add {prefix}.{number}/24 dev {device}; ip link set {device} up")
    lower.shell(f"ip route add default via {prefix}.1")
    return f"{prefix}.1"


def star(run: Run, uplink: float | None, links: Sequence[float]) -> tuple[Host, list[Host]]:
    """A head at HEAD_ADDRESS, and behind a router a worker for each link. Rates are in Mbit/s."""
    head, router, workers = Host(run), Host(run), [Host(run) for _ in links]
    cable(0, head, router)
    head.shell("ip route add default via 10.77.0.2")
    router.shell("ip route del default; echo 1 > /proc/sys/net/ipv4/ip_forward")
    if uplink:
        head.shape(0, uplink)
    for subnet, (worker, rate) in enumerate(zip(workers, links, strict=True), 1):
        cable(subnet, router, worker)
        router.shape(subnet, rate)
        worker.shape(subnet, rate)
    return head, workers
