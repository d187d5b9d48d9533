"""`snakemake --executor sapwood`: each job is a command that takes its files along, and brings its outputs back."""

import os
import shlex
import sys
import tempfile
from concurrent.futures import Future
from functools import partial
from typing import Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecMode

import sapwood

from . import files

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=True,
    can_transfer_local_files=True,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    # On the command line, anyone who lists the pool's tasks would see their values.
    pass_envvar_declarations_to_cmd=False,
)


def placement(job: Any) -> dict[str, object]:
    """Job options for its threads and resources."""
    resources = dict(job.resources.items())
    needs = [f"cpu={max(1, job.threads)}"]
    for name, form in ("mem_mb", "mem={}MB"), ("gpu", "gpu={}"):
        if isinstance(resources.get(name), int) and resources[name] > 0:
            needs.append(form.format(resources[name]))
    needs += filter(None, [resources.get("sapwood_needs")])
    minutes = resources.get("runtime")
    estimate = 60 * minutes if isinstance(minutes, int) and minutes > 0 else None
    return {"needs": ",".join(needs), "on": resources.get("sapwood_on"), "estimate": estimate}


class Executor(RealExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        self.snakefile = files.inside(os.path.relpath(self.workflow.main_snakefile))
        self.sources = files.sources(self.dag)
        self.is_cancelled = False
        # Without a ticket, the root is found as by any `sapwood` command.
        self.pool = sapwood.Executor(join=os.environ.get("SAPWOOD_TICKET", ""), name="snakemake")

    @property
    def cores(self) -> int | str:
        cores: int | None = self.workflow.resource_settings.cores
        return "all" if cores is None or cores == sys.maxsize else cores

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return f'"${{SAPWOOD_PYTHON:-$(command -v {shlex.quote(sys.executable)} || echo python3)}}"'

    def additional_general_args(self) -> str:
        """It comes last, and so wins over the working folder of this machine."""
        return "--directory ."

    def get_job_args(self, job: Any, **_: object) -> str:
        # A job's threads are what it was given slots for, whatever the node has.
        own = super().get_job_args(job, cores=max(1, job.threads) if self.cores == "all" else self.cores)
        return f"{own} {self.get_resource_declarations(job)}"

    def run_job(self, job: Any) -> None:
        inputs, outputs = files.inputs(self.dag, job, self.sources), files.outputs(self.dag, job)
        for member in files.members(job):
            self.workflow.async_run(member.remove_existing_output())
        kept = tempfile.TemporaryDirectory(prefix="sapwood-", dir=".snakemake")
        options = {
            "input": inputs,
            "output": files.as_patterns(outputs),
            "env": self.envvars(),
            **placement(job),
        }
        future = self.pool.command(
            self.format_job_exec(job), keep_failed=kept.name, overwrite=True, **options
        )
        info = SubmittedJobInfo(job)
        self.report_job_submission(info)
        future.add_done_callback(partial(self.conclude, info, outputs, kept))

    def conclude(
        self,
        info: SubmittedJobInfo,
        outputs: list[str],
        kept: tempfile.TemporaryDirectory[str],
        future: Future[Any],
    ) -> None:
        with kept:
            if self.is_cancelled:
                return
            try:
                if future.exception():
                    keeps_all = self.workflow.execution_settings.keep_incomplete
                    files.bring_back(kept.name, outputs if keeps_all else files.logs(info.job))
                future.result()
                files.touch(outputs)
            except Exception as error:  # a job that is not reported would be waited for for ever
                self.report_job_error(info, msg=f"{error.__cause__ or error}\n")
            else:
                self.report_job_success(info)

    def shutdown(self) -> None:
        self.pool.shutdown()

    def cancel(self) -> None:
        self.is_cancelled = True
        self.pool.terminate()
