"""Which files go with a Snakemake job, and which come back."""

import glob
import os
import time
from collections.abc import Iterable
from typing import Any

from snakemake.io import is_flagged
from snakemake_interface_common.exceptions import WorkflowError


def members(job: Any) -> list[Any]:
    """Of a group, each after those that it reads from."""
    return list(job) if job.is_group() else [job]


def inside(path: str) -> str:
    relative = os.path.normpath(path)
    if os.path.isabs(relative) or relative.split(os.sep)[0] == os.pardir:
        raise WorkflowError(
            f"{path} is outside the working folder, so it cannot travel to or from a node; "
            "use a relative path through a link in that folder, or make the rule local"
        )
    return relative


def _local(files: Iterable[Any]) -> list[str]:
    """A storage plug-in moves the others."""
    return [str(file) for file in files if not file.is_storage]


def sources(dag: Any) -> set[str]:
    return {inside(path) for path in dag.get_sources() if os.path.exists(path)}


def logs(job: Any) -> list[str]:
    return [inside(path) for member in members(job) for path in _local(member.log)]


def outputs(dag: Any, job: Any) -> list[str]:
    unneeded, made = set(dag.get_unneeded_temp_files(job)), []
    for member in members(job):
        for file in filter(None, [*member.output, member.benchmark]):
            if file not in unneeded and not any(
                is_flagged(file, it) for it in ("pipe", "service", "nodelocal")
            ):
                made.append(file)
    return [*map(inside, _local(made)), *logs(job)]


def inputs(dag: Any, job: Any, sources: set[str]) -> list[str]:
    """An absolute path is left for the node to have."""
    read = list(job.input)
    if any(rule.is_checkpoint for rule in dag.workflow.rules):
        # The node evaluates the job's input functions again, and those look at what checkpoints have made.
        before = dag.bfs(dag.dependencies, *members(job))
        read += [it for done in before if done.is_checkpoint for it in done.output if os.path.exists(it)]
    made = [file for member in members(job) for file in member.products()]
    updated = [file for file in made if is_flagged(file, "update") and os.path.exists(file)]
    paths = {inside(path) for path in _local(read) if not os.path.isabs(path)}
    stale = {os.path.normpath(file) for file in made}
    return sorted((paths | sources) - stale | set(map(inside, _local(updated))))


def as_patterns(paths: list[str]) -> list[str]:
    return [glob.escape(path) for path in paths]


def bring_back(kept: str, paths: list[str]) -> None:
    for path in paths:
        if os.path.exists(os.path.join(kept, path)):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            os.replace(os.path.join(kept, path), path)


def touch(paths: list[str]) -> None:
    """By this machine's clock and in order, or the next run would take them for older than their inputs."""
    for path in paths:
        stamp, now = os.path.join(path, ".snakemake_timestamp"), time.time_ns()
        for each in [path, stamp] if os.path.exists(stamp) else [path]:
            os.utime(each, ns=(now, now))
