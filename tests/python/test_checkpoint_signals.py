"""Signals, restarts, a failed save and the lock. The runs are endless, so no test races an end."""

import contextlib
import os
import resource
import shutil
import signal
import time

import pytest

from support.command import mpirun, read_metrics
from support.running import Running
from support.saved import checkpoints, outcome, steps

ENDLESS = 10**9


@pytest.fixture(scope="module")
def recipe(small_bert, text_file):
    sizes = {"steps": ENDLESS, "batch_size": 6, "micro_batch_size": 2, "threads": 1}
    return {"model": small_bert, "data": text_file, "optimizer": "lamb", **sizes}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def expect_unbroken(shardwright, recipe, out, tmp_path):
    """The run in `out` has a checkpoint of its last step, with the bytes of an unbroken run."""

    def check():
        last, reference = read_metrics(out)[-1]["step"], tmp_path / "reference"
        assert checkpoints(out)[-1:] == steps(last)
        shardwright("train", **recipe, out=reference, stop_after=last)
        for folder in [out, reference]:
            shardwright("export", folder, out=folder / "model")
        assert outcome(out) == outcome(reference)

    return check


TARGETS = {
    "alone": lambda run, number: os.kill(run.pid, number),
    "launcher": lambda run, number: os.kill(run.pid, number),
    "last-rank": lambda run, number: os.kill(run.ranks[-1], number),
    "all": lambda run, number: os.killpg(run.pid, number),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "name, status", [("SIGINT", 130), ("SIGTERM", 143), ("SIGUSR1", 143), ("SIGHUP", 143)]
)
def test_a_signal_saves_and_stops(shardwright, recipe, out, expect_unbroken, target, name, status):
    with Running(shardwright, out, **recipe, ranks=1 if target == "alone" else 3) as run:
        run.wait_for_step(2)
        TARGETS[target](run, signal.Signals[name])
        run.finish(status)
    assert run.log.count("Stopped after step") == 1 and "error" not in run.log
    expect_unbroken()


def test_nohup_holds(shardwright, recipe, out):
    with Running(shardwright, out, **recipe, ranks=2, launcher=["nohup"]) as run:
        run.wait_for_step(2)
        os.killpg(run.pid, signal.SIGHUP)
        run.wait_for_step(run.line_count + 20)


@pytest.mark.parametrize("save_every", [0, 2])
def test_a_signal_ends_an_evaluation(shardwright, recipe, text_file, out, tmp_path, save_every):
    held_out = tmp_path / "held-out.txt"
    held_out.write_text(text_file.read_text() * 3000)
    settings = recipe | {"ranks": 2, "eval_every": 2, "save_every": save_every}
    with Running(shardwright, out, **settings, eval_data=held_out) as run:
        run.wait_until(lambda: "Saved" in run.log if save_every else run.line_count == 2)
        time.sleep(0.2)
        os.kill(run.ranks[1], signal.SIGTERM)
        run.finish(143)
    assert checkpoints(out) == steps(2) and not read_metrics(out, "eval")

    # A resume makes up for it, and a second resume doesn't repeat it.
    shutil.copy(text_file, held_out)
    settings["eval_data"] = held_out
    for last in [2, 2, 4]:
        shardwright("train", **settings, out=out, resume=True, stop_after=last)
    shardwright("train", **settings, out=tmp_path / "unbroken", stop_after=4)
    assert outcome(out) == outcome(tmp_path / "unbroken")


def test_a_silent_rank_is_taken_for_dead_when_the_job_is_told_to_end(shardwright, recipe, out):
    """As under Slurm, which sends SIGTERM to the survivors and kills them 30 s later."""
    two_hosts = ["env", "SHARDWRIGHT_TEST_HOST_SIZE=1", *mpirun(2)]
    with Running(shardwright, out, **recipe, launcher=two_hosts) as run:
        run.wait_for_step(2)
        first, second = run.ranks
        try:
            os.kill(second, signal.SIGSTOP)
            os.kill(first, signal.SIGTERM)
            run.wait_until(lambda: "rank 1 must have died" in run.log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(second, signal.SIGKILL)


def test_mpirun_passes_a_signal_on(shardwright, recipe, out, expect_unbroken):
    with Running(shardwright, out, **recipe, launcher=mpirun(2)) as run:
        run.wait_for_step(2)
        os.kill(run.pid, signal.SIGUSR1)
        run.finish(143)
    expect_unbroken()


def test_a_forwarded_copy_counts_once_however_late(shardwright, recipe, out, expect_unbroken):
    with Running(shardwright, out, **recipe, ranks=2) as run:
        run.wait_for_step(2)
        first, second = run.ranks
        os.kill(second, signal.SIGSTOP)  # so that the step can't end
        for pid in [first, run.pid]:
            time.sleep(0.2)
            os.kill(pid, signal.SIGINT)
        time.sleep(0.2)
        os.kill(second, signal.SIGCONT)
        run.finish(130)
    expect_unbroken()


def test_a_second_ctrl_c_stops_at_once(shardwright, recipe, out):
    with Running(shardwright, out, **recipe, ranks=2, max_restarts=1, save_every=0) as run:
        run.wait_for_step(2)
        second = run.ranks[1]
        os.kill(second, signal.SIGSTOP)
        time.sleep(0.2)
        os.killpg(run.pid, signal.SIGINT)
        run.wait_until(lambda: "Ctrl-C again" in run.log)
        time.sleep(0.2)
        os.killpg(run.pid, signal.SIGINT)
        run.finish(130)
    assert not (out / "checkpoints").exists() and "again: restart" not in run.log


def test_a_signal_before_the_first_step_stops_at_once(shardwright, recipe, out, tmp_path):
    pipe = tmp_path / "data.txt"
    os.mkfifo(pipe)
    settings = recipe | {"data": pipe, "max_restarts": 1}
    with Running(shardwright, out, **settings) as run, pipe.open("w"):
        os.kill(run.pid, signal.SIGTERM)
        run.finish(143)
    assert not out.exists() and "error" not in run.log


@pytest.mark.parametrize("ranks", [1, 3])
def test_ranks_are_restarted(shardwright, recipe, out, expect_unbroken, ranks):
    shardwright("train", **recipe | {"seed": 1}, out=out, stop_after=1)
    settings = recipe | {"ranks": ranks, "save_every": 3, "max_restarts": 2, "overwrite": True}
    with Running(shardwright, out, **settings) as run:
        for restart, victim in enumerate([0, -1], 1):
            saves = run.log.count("Saved")
            run.wait_until(lambda saves=saves: run.log.count("Saved") > saves)
            os.kill(run.ranks[victim], signal.SIGKILL)
            run.wait_until(lambda restart=restart: run.log.count("Resuming from") == restart)
        run.wait_until(lambda: "Saved" in run.log.rpartition("Resuming from")[2])
        os.kill(run.pid, signal.SIGTERM)
        run.finish(143)
    assert run.log.count("killed by signal 9") == 2
    expect_unbroken()


def test_a_rank_that_hangs_is_restarted(shardwright, recipe, out):
    with Running(shardwright, out, **recipe, ranks=2, max_restarts=1, timeout=3) as run:
        run.wait_for_step(1)
        os.kill(run.ranks[1], signal.SIGSTOP)
        run.wait_until(lambda: "again: restart 1 of 1" in run.log)


def test_restarts_run_out(shardwright, recipe, out):
    with Running(shardwright, out, **recipe, ranks=2, max_restarts=1, save_every=0) as run:
        for attempt in [1, 2]:
            run.wait_until(lambda attempt=attempt: run.log.count("step 1/") == attempt)
            os.kill(run.ranks[1], signal.SIGKILL)
        run.finish(1)
    assert run.log.count("again: restart") == 1 and "has no checkpoint" in run.log


def test_an_error_is_not_restarted(shardwright, recipe, out):
    diverging = {"optimizer": "sgd", "lr": 1e30, "ranks": 2, "max_restarts": 3}
    assert "not finite" in shardwright.error("train", **recipe | diverging, out=out, status=1)


def test_a_save_that_fails_on_one_rank_ends_the_run(shardwright, recipe, out, expect_unbroken):
    with Running(shardwright, out, **recipe, ranks=3, save_every=2, keep=1) as run:
        run.wait_until(lambda: "Saved" in run.log)
        resource.prlimit(run.ranks[2], resource.RLIMIT_FSIZE, (5000, 5000))
        run.finish(1)
    (error,) = [line for line in run.log.splitlines() if "error: " in line]
    assert "shard-00002-of-00003.safetensors: File too large (on rank 2)" in error
    assert len(checkpoints(out)) == 1
    shardwright("train", **recipe, out=out, resume=True, stop_after=run.line_count + 1)
    expect_unbroken()


def test_two_runs_cannot_share_a_folder_and_the_lock_dies_with_its_run(shardwright, recipe, out):
    with Running(shardwright, out, **recipe, ranks=2, save_every=2) as run:
        run.wait_until(lambda: "Saved" in run.log)
        for flags in [{}, {"resume": True}, {"overwrite": True}]:
            assert "in use" in shardwright.error("train", **recipe, out=out, **flags)
        run.wait_for_step(run.line_count + 1)
    last = run.line_count + 1
    shardwright("train", **recipe, out=out, resume=True, stop_after=last)
    assert [step["step"] for step in read_metrics(out)] == list(range(1, last + 1))
