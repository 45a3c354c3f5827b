"""--min-ranks under Open MPI 5, on three test hosts of two ranks. `make soak` tries
every fault under both strategies, at several moments."""

import fcntl
import itertools
import random
import shutil
import time

import pytest

from support.command import mpirun, read_metrics
from support.hosts import Cluster, build_with_open_mpi_5
from support.saved import logged_step, outcome, without_changes
from support.soak import SOAK

STEPS = 24
SETTINGS = {"steps": STEPS, "batch_size": 12, "micro_batch_size": 2, "threads": 1, "dropout": 0.1}
SETTINGS |= {"optimizer": "lamb", "lr": 0.01, "ema": 0.9, "sum_group": 1, "no_checkpoints": True}
LAYOUTS = {"hsdp": {"mesh": "3x2"}, "fsdp": {"strategy": "fsdp"}}
TIMEOUT_S = 4  # only where a host falls silent, so that a death must be noticed without it


@pytest.fixture(scope="module")
def built():
    return build_with_open_mpi_5()


@pytest.fixture(scope="module")
def settings(small_bert, text_file):
    return {"model": small_bert, "data": text_file, **SETTINGS}


@pytest.fixture(scope="module")
def unbroken(built, settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    built[0]("train", out=out, **settings)
    return outcome(out)


def wait_for_end_on(cluster, *hosts):
    cluster.wait_until(lambda: not cluster.ranks(*hosts), 0.2)


# Each fault gives the number of ranks that it costs.


def rank_0_dies(cluster, host):
    cluster.signal("KILL", [cluster.ranks(1).get(0, "")])
    return 1


def rank_dies(cluster, host):
    cluster.signal("KILL", [cluster.ranks(host).get(2 * host - 1, "")])
    return 1


def second_rank_dies_in_the_regroup(cluster, host):
    ranks = cluster.ranks(*cluster.hosts)
    first, second = ranks.get(2 * host - 2, ""), ranks.get((2 * host + 1) % 6, "")
    cluster(f"kill -KILL {first} 2>&-; sleep {0.04 * host}; kill -KILL {second} 2>&-")
    return 2


def all_ranks_of_a_host_die(cluster, host):
    cluster.signal("KILL", cluster.ranks(host).values())
    return 2


def two_deaths_are_heard_of_at_once(cluster, host):
    others = cluster.ranks(*set(cluster.hosts) - {host}).values()
    cluster.signal("STOP", others)
    lost_count = all_ranks_of_a_host_die(cluster, host)
    time.sleep(0.5)
    cluster.signal("CONT", others)
    return lost_count


def host_loses_power(cluster, host):
    """Its first process stands for ssh on mpirun's host, which hears of nothing and waits."""
    ssh, *others = sorted(cluster.processes(host), key=int) or [""]
    cluster.cut_off(host)
    cluster.signal("STOP", [ssh])
    cluster.signal("KILL", others)
    wait_for_end_on(cluster, *cluster.hosts)
    cluster.reconnect(host)
    cluster.signal("CONT", [ssh])
    return 2


def host_is_cut_off(cluster, host):
    cluster.cut_off(host)
    wait_for_end_on(cluster, *cluster.hosts)
    cluster.reconnect(host)
    return 2


def host_freezes_and_comes_back(cluster, host):
    pids = cluster.processes(host)
    cluster.signal("STOP", pids)
    others = set(cluster.hosts) - {host}
    cluster.wait_until(lambda: "Regrouped" in cluster.log or not cluster.ranks(*others))
    cluster.signal("CONT", pids)
    return 2


def host_freezes_until_the_end(cluster, host):
    """It wakes to find the others dead, and must not take itself for the last survivor."""
    pids = cluster.processes(host)
    cluster.signal("STOP", pids)
    wait_for_end_on(cluster, *set(cluster.hosts) - {host})
    cluster.signal("CONT", pids)
    return 2


DEATHS = [rank_0_dies, rank_dies, second_rank_dies_in_the_regroup, all_ranks_of_a_host_die]
DEATHS += [two_deaths_are_heard_of_at_once]
SILENCES = [host_loses_power, host_is_cut_off]
SILENCES += [host_freezes_and_comes_back, host_freezes_until_the_end]
CASES = [("fsdp", rank_0_dies, 1), ("hsdp", two_deaths_are_heard_of_at_once, 2)]
CASES += [("fsdp", host_loses_power, 3), ("hsdp", host_is_cut_off, 2)]
CASES += [("fsdp", host_freezes_and_comes_back, 1)]
if SOAK:
    CASES = list(itertools.product(LAYOUTS, DEATHS + SILENCES, [1, 2, 3]))


@pytest.mark.parametrize(("layout", "fault", "host"), CASES)
def test_survivors_end_with_the_same_bytes(
    built, settings, unbroken, tmp_path, layout, fault, host
):
    rng, out = random.Random(f"{layout} {fault.__name__} {host}"), tmp_path / "run"
    options = {"min_ranks": 2, "timeout": None if fault in DEATHS else TIMEOUT_S, **LAYOUTS[layout]}
    for _ in range(5):  # the run may end before the fault
        shutil.rmtree(out, ignore_errors=True)
        step = rng.randint(1, STEPS // 2)
        with Cluster(3, 2) as cluster:
            cluster.start(*built, out, **settings, **options)
            cluster.wait_until(lambda step=step: logged_step(out) >= step, 0.005)
            time.sleep(rng.uniform(0, 0.03))
            lost_count = fault(cluster, host)
            status = cluster.finish()
        assert without_changes(out) == unbroken, cluster.log
        if changes := read_metrics(out, "ranks"):
            break
    assert changes[-1]["ranks"] == 6 - lost_count, cluster.log
    errors = [line for line in cluster.log.splitlines() if "error:" in line]
    if fault in DEATHS:
        assert (status, errors) == (0, []), cluster.log
    elif fault is host_loses_power:
        assert not errors, cluster.log
    else:
        assert status == 0 and 1 <= len(errors) <= lost_count, cluster.log
        assert all("only a majority" in line or "went on without" in line for line in errors)


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_loss_during_set_up_leaves_the_first_ranks_sum_group(built, settings, tmp_path):
    out, settings = tmp_path / "run", settings | {"steps": 2}
    built[0]("train", out=tmp_path / "unbroken", **settings | {"sum_group": 2})
    out.mkdir()
    (out / "metrics.jsonl").touch()  # rank 0 locks it as soon as the ranks have met
    with Cluster(3, 2) as cluster:
        options = {"sum_group": "auto", "mesh": "3x2", "min_ranks": 2, "resume": True}
        cluster.start(*built, out, **settings | options)
        cluster.wait_until(lambda: 5 in cluster.ranks(3))
        victim = cluster.ranks(3).get(5, "")
        cluster.wait_until(lambda: is_locked(out / "metrics.jsonl"), 0.002)
        cluster.signal("KILL", [victim])
        assert cluster.finish() == 0, cluster.log
    assert without_changes(out) == outcome(tmp_path / "unbroken"), cluster.log


def test_an_even_split_goes_on_nowhere(built, settings, tmp_path):
    out, options = tmp_path / "run", {"min_ranks": 1, "timeout": TIMEOUT_S, "steps": 10**6}
    with Cluster(2, 2) as cluster:
        cluster.start(*built, out, **settings | options, strategy="ddp")
        cluster.wait_until(lambda: logged_step(out) >= 1)
        cluster.split(1, 2)
        assert cluster.finish() == 1, cluster.log
    # mpirun ends the job for whichever side gives up first.
    assert "only a majority goes on, and this side has 2 of 4" in cluster.log
    assert not read_metrics(out, "ranks") and not (out / "model").exists()


def test_a_launch_without_fault_tolerance_is_refused(built, settings, tmp_path):
    command, program = built
    launcher = [program, "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    said = command.error("train", launcher=launcher, out=tmp_path / "run", min_ranks=1, **settings)
    assert "fault tolerance is off" in said and "mpirun --with-ft ulfm" in said
    assert not (tmp_path / "run").exists()


def test_an_older_mpi_is_refused(shardwright, settings, tmp_path):
    options = {"launcher": mpirun(2), "out": tmp_path / "run", "min_ranks": 1}
    assert "mpirun --with-ft ulfm" in shardwright.error("train", **options, **settings)
    assert not (tmp_path / "run").exists()
