"""SIGKILL at random moments. `make soak` sets SW_TEST_KILLS to 100."""

import collections
import contextlib
import os
import random
import shutil
import signal
import time

import pytest

from support.running import Running
from support.saved import checkpoints, outcome, steps

KILLS = int(os.environ.get("SW_TEST_KILLS", 4))
# A checkpoint after every step, and only one kept, so that most kills fall into a save.
RECIPE = {"optimizer": "lamb", "lr": 0.01, "ema": 0.9, "precision": "fp16", "threads": 1}
RECIPE |= {"steps": 8, "batch_size": 25, "micro_batch_size": 5, "save_every": 1, "keep": 1}
RECIPE |= {"keep_best": True, "eval_every": 3}
LAYOUTS = [
    {"ranks": 1},
    {"ranks": 2, "strategy": "ddp"},
    {"ranks": 2, "strategy": "zero1"},
    {"ranks": 3, "strategy": "zero2"},
    {"ranks": 3},
    {"mesh": "2x2"},
]


def kill_at_random(run, rng, step_seconds):
    """Says whether the run was still going."""
    lines = rng.randint(0, RECIPE["steps"])
    run.wait_until(lambda: run.line_count >= lines)
    time.sleep(rng.uniform(0, 2 * step_seconds))
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        if run.process.poll() is None:
            os.kill(
                rng.choice([-run.pid, run.pid, *run.ranks[:1], *run.ranks[-1:]]), signal.SIGKILL
            )
    return run.process.wait() != 0


@pytest.mark.parametrize("lora_rank", [None, 3])
def test_a_killed_run_resumes_to_the_same_bytes(
    shardwright, small_bert, text_file, tmp_path, lora_rank
):
    recipe = {"model": small_bert, "data": text_file, "eval_data": text_file, **RECIPE}
    recipe["lora_rank"] = lora_rank
    started = time.monotonic()
    shardwright("train", **recipe, out=tmp_path / "unbroken", ranks=2)
    step_seconds = (time.monotonic() - started) / RECIPE["steps"]
    unbroken = outcome(tmp_path / "unbroken")

    rng, moments, out = random.Random(0), collections.Counter(), tmp_path / "run"
    while moments.total() < KILLS:
        shutil.rmtree(out, ignore_errors=True)
        with Running(shardwright, out, **recipe, **rng.choice(LAYOUTS)) as run:
            if not kill_at_random(run, rng, step_seconds):
                continue
        is_saving, is_exporting = (any(out.glob(f"{at}*.partial")) for at in ["*/", "model"])
        moments["a save" if is_saving else "the export" if is_exporting else "other work"] += 1
        log = shardwright("train", **recipe, **rng.choice(LAYOUTS), out=out, resume=True).stderr
        assert "damaged" not in log
        assert outcome(out) == unbroken
        assert steps(RECIPE["steps"])[0] in checkpoints(out)
    print(f"\nkills during: {dict(moments)}")
