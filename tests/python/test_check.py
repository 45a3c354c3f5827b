"""`check` passes on a sound machine, and names each fault that is put in its way from outside."""

import re
import shlex
import subprocess

import pytest

from support.command import HAS_GPU, ROOT, mpirun
from support.faults import LOST_WRITES, preloaded

HOSTS = ROOT / "scripts" / "hosts.sh"
ON_CPU = {"device": "cpu"} if HAS_GPU else {}

IDLE_PRODUCTS = "int dnnl_primitive_execute(void) { return 0; }"
NO_LOCKS = "int flock(int fd, int operation) { return 0; }"
# Flips one bit of each large message that rank 1 sends.
BAD_CABLE = """
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    if (type == MPI_BYTE && count > 16000 && !strcmp(getenv("OMPI_COMM_WORLD_RANK"), "1")) {
        char *copy = count < 4000000 ? memcpy(malloc(count), data, count) : NULL;
        if (copy) copy[1002] ^= 64, data = copy;
    }
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}
"""


def findings(result, verdict):
    return dict(re.findall(rf"^(\S.*?) +{verdict} +(.*)$", result.stdout, re.MULTILINE))


def failures(shardwright, **settings):
    result = shardwright("check", status=1, **ON_CPU, **settings)
    failed = findings(result, "FAILED")
    assert result.stderr.count(f"error: the check failed: {', '.join(failed)}\n") == 1
    return failed


def test_a_sound_machine_passes_and_out_is_left_alone(shardwright, tmp_path):
    (tmp_path / "lock").write_text("mine")
    result = shardwright("check", ranks=3, out=tmp_path, **ON_CPU)
    assert result.stdout.startswith("3 ranks on 1 host")
    assert list(findings(result, "ok")) == [
        *("engine kernels", "model kernels", "direct reads", "all-gather", "reduction"),
        *("links in hosts", "--out"),
    ]
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("lock", "mine")]


def test_a_broken_kernel_and_locks_that_exclude_nobody_are_both_named(shardwright, tmp_path):
    fault = preloaded(tmp_path, IDLE_PRODUCTS + NO_LOCKS)
    env = {"SHARDWRIGHT_PRODUCTS": "onednn", "LD_PRELOAD": fault}
    failed = failures(shardwright, ranks=2, out=tmp_path, env=env)
    assert list(failed) == ["model kernels", "--out"]
    assert re.search(r"matmul, .*out\[\d+\]\[\d+\] is", failed["model kernels"])
    assert re.match("rank 1 on .*: it got a lock that rank 0 holds", failed["--out"])


def test_a_file_system_that_keeps_one_writer_of_a_file_is_named(shardwright, tmp_path):
    env = {"LD_PRELOAD": preloaded(tmp_path, LOST_WRITES)}
    failed = failures(shardwright, ranks=2, out=tmp_path, env=env)
    assert re.match("rank 1 on .*: its part of a file .* was lost", failed["--out"])


def test_hosts_of_one_name_are_told_apart(shardwright):
    env = {"SHARDWRIGHT_TEST_HOST_SIZE": "2"}
    result = shardwright("check", launcher=mpirun(3), env=env, status=None, **ON_CPU)
    links = findings(result, "(?:ok|FAILED)")  # which of the two depends on the machine's load
    assert "links in hosts" in links and "(rank 2's)" in links["links between hosts"]


@pytest.fixture(scope="module")
def bad_cluster(shardwright, tmp_path_factory):
    """What fails on three hosts. The second has a slow link that damages what it sends, and the
    third has a disk of its own at --out."""
    program = mpirun(3)[0]
    if subprocess.run([HOSTS, "1", "1", "true"], capture_output=True).returncode:
        pytest.skip("this machine can't make network namespaces")
    out = tmp_path_factory.mktemp("out")
    fault = preloaded(tmp_path_factory.mktemp("c"), BAD_CABLE, program.replace("mpirun", "mpicc"))
    slow_down = "tc qdisc replace dev port2 root tbf rate 4mbit burst 32kb limit 30mb"
    own_disk = f"[ $(hostname) != host3 ] || mount -t tmpfs none {shlex.quote(str(out))}"
    launcher = [str(HOSTS), "3", "400", "sh", "-c", f'{slow_down} && exec "$@"', "sh"]
    launcher += [program, "--host", "10.78.0.1,10.78.0.2,10.78.0.3", "--bind-to", "none"]
    launcher += ["-x", f"LD_PRELOAD={fault}", "sh", "-c", f'{own_disk} && exec "$@"', "sh"]
    failed = failures(shardwright, launcher=launcher, out=out)
    assert not list(out.iterdir())
    return failed


def test_a_corrupted_transfer_is_named_on_each_path(bad_cluster):
    assert re.match("ranks 0, 2, .*from rank 1 on host2: element 250", bad_cluster["direct reads"])
    assert re.match("under fsdp: rank.*: element", bad_cluster["all-gather"])
    assert re.match("under fsdp: rank.*: element", bad_cluster["reduction"])


def test_a_slow_link_is_named(bad_cluster):
    assert bad_cluster["links between hosts"].endswith("slow with every other host: host2")


def test_a_folder_that_is_not_shared_is_named(bad_cluster):
    assert re.match("rank 2 on host3: .* is not the folder that rank 0 sees", bad_cluster["--out"])


def test_a_bad_setting_is_no_fault_of_the_machine(shardwright):
    message = shardwright.error("check", env={"SHARDWRIGHT_PRODUCTS": "quick"}, **ON_CPU)
    assert "must be builtin or onednn" in message
