"""Snakemake, on a node that cannot see the user's folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

shipped = pytest.importorskip("snakemake.common.tests")
UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture(autouse=True)
def blind_node(standing, tmp_path, monkeypatch):
    if subprocess.call([*UNSHARE, "true"]):
        pytest.skip("hiding the folder needs user namespaces")
    hiding = [*UNSHARE, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    standing.node("oak", "cpu=3,mem=8GB,licence=1", prefix=hiding)
    monkeypatch.setenv("SAPWOOD_STATE", str(standing.state))


def snakemake(folder, *flags):
    words = [sys.executable, "-m", "snakemake", "--executor", "sapwood", "--jobs", "3", *flags]
    return subprocess.run(
        words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )


class TestShipped(shipped.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "sapwood"

    def get_executor_settings(self):
        return None

    def get_assume_shared_fs(self):
        return False


def test_example(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples/python/snakemake/Snakefile", tmp_path)
    ended = snakemake(tmp_path)
    assert ended.returncode == 0, ended.stdout
    assert [(tmp_path / it).read_text() for it in ("total.txt", "logs/10.log")] == ["30\n", "on oak\n"]
    assert not (tmp_path / "counts/10.txt").exists()


def test_checkpoints_folders_resources_and_the_log_of_a_failure(tmp_path):
    (tmp_path / "Snakefile").write_text("""
checkpoint split:
    output: directory("parts")
    threads: 2
    resources: sapwood_needs="licence=1"
    shell: "mkdir {output}; echo $SAPWOOD_CPUS {threads} > {output}/a"
rule join:
    input: lambda _: expand("parts/{n}", n=glob_wildcards(checkpoints.split.get().output[0] + "/{n,[a-z]}").n)
    output: "all [1].txt"
    shell: "cat {input} > {output:q}"
rule fail:
    output: "never"
    log: "logs/fail"
    shell: "echo why > {log}; touch {output}; false"
""")
    ended = snakemake(tmp_path, "--keep-going", "join", "fail")
    assert ended.returncode == 1 and "failed on node oak" in ended.stdout, ended.stdout
    assert [(tmp_path / it).read_text() for it in ("all [1].txt", "logs/fail")] == ["2 2\n", "why\n"]
    assert not (tmp_path / "never").exists()
    assert "Nothing to be done" in snakemake(tmp_path, "join").stdout
