"""--min-ranks on one host, with ranks killed at random moments. `make soak` sets SW_TEST_LOSSES to
1,000."""

import contextlib
import json
import os
import random
import shutil
import signal
import time

import pytest

from support.command import read_metrics, weights_digest
from support.running import Running
from support.saved import checkpoints, flip_a_bit, logged_step, outcome, steps, without_changes

SETTINGS = {"steps": 60, "batch_size": 12, "micro_batch_size": 2, "threads": 1, "dropout": 0.1}
SETTINGS |= {"eval_fraction": 0.1, "eval_every": 7}
RECIPES = {
    "lamb": {"optimizer": "lamb", "lr": 0.01, "ema": 0.9, "precision": "fp16"},
    "muon": {"optimizer": "muon", "lr": 0.01, "keep_best": True, "precision": "bf16"},
    "sgd": {"optimizer": "sgd", "lr": 0.1, "sum_group": 2, "save_every": 3, "keep": 1},
    "lora": {"lora_rank": 3, "lr": 0.01, "ema": 0.9, "optimizer_state": "bf16"},
}
LAYOUTS = {
    "ddp": {"ranks": 4, "strategy": "ddp"},
    "hsdp": {"mesh": "2x2"},
    "zero1": {"ranks": 3, "strategy": "zero1"},
    "zero2": {"ranks": 3, "strategy": "zero2"},
    "fsdp": {"ranks": 4},
}
CASES = [(layout, recipe) for layout in LAYOUTS for recipe in RECIPES]
LOSSES = int(os.environ.get("SW_TEST_LOSSES", 0))
SAMPLE = [(layout, "lamb") for layout in LAYOUTS]
SAMPLE += [("ddp", "muon"), ("hsdp", "sgd"), ("fsdp", "sgd"), ("zero2", "lora")]


@pytest.fixture(scope="module")
def unbroken(shardwright, small_bert, text_file, tmp_path_factory):
    """Gives a recipe's settings, and the folder of its run on one rank."""
    folder = tmp_path_factory.mktemp("unbroken")

    def run(recipe):
        settings = {"model": small_bert, "data": text_file, **SETTINGS, **RECIPES[recipe]}
        settings["no_checkpoints"] = "save_every" not in settings
        if not (folder / recipe).exists():
            shardwright("train", out=folder / recipe, **settings)
        return settings, folder / recipe

    return run


def wait_for_step(run, step):
    run.wait_until(lambda: logged_step(run.out) >= step or run.process.poll() is not None)


def kill(run, choose, number=signal.SIGKILL):
    """Says whether it found the process alive."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError, IndexError):
        os.kill(choose(run.ranks), number)
        return True
    return False


def assert_nothing_runs(run):
    with pytest.raises(ProcessLookupError):
        os.killpg(run.pid, 0)


@pytest.mark.parametrize(("layout", "recipe"), CASES if LOSSES else SAMPLE)
def test_survivors_end_with_the_same_bytes(shardwright, unbroken, tmp_path, layout, recipe):
    settings, expected = unbroken(recipe)
    step_seconds = sorted(step["seconds"] for step in read_metrics(expected))[30]
    rng, out, kill_count, change_count = random.Random(f"{layout} {recipe}"), tmp_path / "run", 0, 0
    while kill_count < max(LOSSES / len(CASES), 1) or not change_count:
        shutil.rmtree(out, ignore_errors=True)
        options = {"min_ranks": 1, "max_restarts": rng.choice([0, 1, 2]), **LAYOUTS[layout]}
        first = rng.choice([0, 6, 7, 59, 60, *rng.sample(range(60), 10)])
        # The second loss often falls into the recovery from the first.
        second = rng.choice([first, rng.randint(first, 60)])
        with Running(shardwright, out, **settings, **options) as run:
            run.wait_until(lambda run=run: len(run.ranks) >= 3)
            for step in (first, second):
                wait_for_step(run, step)
                time.sleep(rng.uniform(0, 4 * step_seconds))
                kill_count += kill(run, lambda ranks: rng.choice([ranks[0], *ranks]))
            run.finish(0)
            assert without_changes(out) == outcome(expected), run.log
            assert_nothing_runs(run)
        change_count += len(read_metrics(out, "ranks"))
        if not settings["no_checkpoints"]:
            assert checkpoints(out) == steps(60)


def stopped_at(run, step):
    """Stops all ranks, so that what follows happens long before the run's end on any machine."""
    wait_for_step(run, step)
    ranks = run.ranks
    for pid in ranks:
        os.kill(pid, signal.SIGSTOP)
    return ranks


def lose(run, step, *victims, meanwhile=lambda: None):
    """Kills these ranks at once. Gives the step that was logged by then."""
    ranks = stopped_at(run, step)
    meanwhile()
    logged = logged_step(run.out)
    for rank, pid in enumerate(ranks):
        if rank in victims:
            os.kill(pid, signal.SIGKILL)
    for rank, pid in enumerate(ranks):
        if rank not in victims:
            os.kill(pid, signal.SIGCONT)
    return logged


@pytest.fixture
def long_run(small_bert, text_file):
    return {"model": small_bert, "data": text_file, **SETTINGS, **RECIPES["lamb"], "steps": 10**6}


def finish_at_once(run):
    os.kill(run.pid, signal.SIGTERM)
    run.finish(143)


@pytest.mark.parametrize("layout", ["ddp", "hsdp"])
def test_replicas_lose_no_finished_step_and_a_replacement_joins(
    shardwright, long_run, tmp_path, layout
):
    out, options = tmp_path / "run", {"min_ranks": 2, "max_restarts": 1, **LAYOUTS[layout]}
    with Running(shardwright, out, **long_run, **options) as run:
        logged = lose(run, 10, 0)
        run.wait_until(lambda: "Regrouped as 4 ranks" in run.log)
        wait_for_step(run, logged_step(out) + 3)
        finish_at_once(run)
    lost, joined = read_metrics(out, "ranks")
    assert (lost["ranks"], joined["ranks"]) == (3, 4)
    assert logged <= lost["step"] < joined["step"]
    assert "rank 0 was killed by signal 9" in run.log and "Regrouped as 3 ranks" in run.log
    assert (out / "report.html").read_text().count("class=mark") >= 2
    numbers = [step["step"] for step in read_metrics(out)]
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_sharded_run_goes_on_from_its_copies(shardwright, long_run, tmp_path):
    out = tmp_path / "run"
    with Running(shardwright, out, **long_run, ranks=3, min_ranks=1) as run:
        lose(run, 100, 0, 2)
        run.wait_until(lambda: "Going on" in run.log or "at the beginning" in run.log)
        run.wait_until(lambda: "transport" in run.log.split("Regrouped")[-1])
        finish_at_once(run)
    assert "from the ranks' memory" in run.log


@pytest.mark.parametrize("freeze", [None, "bert.embeddings"])
def test_a_copy_beats_later_checkpoints_that_are_damaged(shardwright, long_run, tmp_path, freeze):
    out, long_run["freeze"] = tmp_path / "run", freeze

    def damage():
        shutil.copytree(out / "checkpoints" / steps(5)[0], out / "checkpoints" / steps(10**5)[0])
        for manifest in out.glob("checkpoints/step-??????/manifest.json"):
            flip_a_bit(manifest)

    with Running(shardwright, out, **long_run, ranks=3, min_ranks=1, save_every=5, keep=999) as run:
        lose(run, 1, 2)  # a copy follows the next step
        run.wait_until(lambda: '"ranks"' in (out / "metrics.jsonl").read_text())
        lose(run, logged_step(out) + 10, 0, meanwhile=damage)
        run.wait_until(lambda: "transport" in run.log.partition("Regrouped as 1 rank")[2])
        finish_at_once(run)
    last_change = run.log.partition("Regrouped as 1 rank")[2]
    assert "is damaged" in last_change and "from the ranks' memory" in last_change


def test_a_loss_just_after_the_last_save_leaves_no_old_checkpoint(shardwright, long_run, tmp_path):
    """The stopped ranks find what rank 0 leaves if it dies between publishing and pruning."""
    out, settings = tmp_path / "run", long_run | {"steps": 600, "eval_every": 600, "keep": 1}
    shardwright("train", out=tmp_path / "unbroken", **settings)

    def plant():
        for name in [*steps(600, 57), f"{steps(54)[0]}.partial"]:
            saved = tmp_path / "unbroken/checkpoints" / steps(600)[0]
            shutil.copytree(saved, out / "checkpoints" / name, dirs_exist_ok=True)

    with Running(shardwright, out, **settings, ranks=2, min_ranks=1) as run:
        lose(run, 1, 0, meanwhile=plant)
        run.finish(0)
    assert checkpoints(out) == steps(600)


@pytest.mark.parametrize("name", ["data.txt", "held.txt", "model/config.json"])
def test_a_new_beginning_refuses_files_that_have_changed(shardwright, long_run, tmp_path, name):
    settings = long_run | {"no_checkpoints": True, "mesh": "2x2", "min_ranks": 1}
    settings["model"] = shutil.copytree(long_run["model"], tmp_path / "model")
    settings["data"] = shutil.copyfile(long_run["data"], tmp_path / "data.txt")
    settings["eval_data"] = shutil.copyfile(long_run["data"], tmp_path / "held.txt")
    text = (tmp_path / name).read_text()
    text = text[100:] if name.endswith("txt") else text.replace('"gelu"', '"relu"')
    with Running(shardwright, tmp_path / "run", **settings | {"eval_fraction": None}) as run:
        lose(run, 2, 0, 2, meanwhile=lambda: (tmp_path / name).write_text(text))
        run.finish(2)
    assert "have changed during the run" in run.log


def test_the_best_model_outlives_a_state_that_is_lost(shardwright, long_run, tmp_path):
    out = tmp_path / "run"
    with Running(shardwright, out, **long_run, keep_best=True, mesh="2x2", min_ranks=3) as run:
        lose(run, 8, 0, 2)
        run.finish(1)
    assert "no step could be saved" in run.log
    assert (out / "model-best" / "model.safetensors").exists()


def test_a_replacement_with_other_flags_costs_no_step(shardwright, long_run, tmp_path):
    out, config = tmp_path / "run", tmp_path / "job.json"
    config.write_text('{"seed": 1}')
    options = {"config": config, "ranks": 2, "strategy": "ddp", "min_ranks": 1, "max_restarts": 1}
    with Running(shardwright, out, **long_run, **options) as run:
        lose(run, 2, 1, meanwhile=lambda: config.write_text('{"seed": 2}'))
        run.finish(2)
    assert "--seed is 1" in run.log
    assert checkpoints(out) == steps(logged_step(out))


def test_a_signal_while_a_replacement_sets_up_still_saves(shardwright, long_run, tmp_path):
    out, options = tmp_path / "run", {"ranks": 2, "strategy": "ddp", "max_restarts": 1}
    with Running(shardwright, out, **long_run, min_ranks=1, **options) as run:
        lose(run, 2, 1)
        run.wait_until(lambda: "from the ranks" in run.log.partition("Regrouped as 2 ranks")[2])
        finish_at_once(run)
    assert checkpoints(out)[-1:] == steps(logged_step(out))


def test_an_evaluation_that_was_not_logged_counts_once(shardwright, long_run, tmp_path):
    """Survivors may have counted one that rank 0 didn't live to log. So has an early finish."""
    out = tmp_path / "run"
    settings = long_run | {"optimizer": "sgd", "lr": 1e-30, "eval_every": 1, "out": out}
    shardwright("train", patience=1, **settings)
    *lines, evaluation = (out / "metrics.jsonl").read_text().splitlines(keepends=True)
    assert json.loads(evaluation)["event"] == "eval"
    (out / "metrics.jsonl").write_text("".join(lines))
    shardwright("train", patience=3, resume=True, allow_changes=True, **settings)
    assert [line["step"] for line in read_metrics(out, "eval")] == [1, 2, 3, 4]


def test_a_silent_rank_counts_as_lost(shardwright, long_run, tmp_path):
    options = {"min_ranks": 1, "timeout": 2, **LAYOUTS["ddp"]}
    with Running(shardwright, tmp_path / "run", **long_run, **options) as run:
        wait_for_step(run, 3)
        kill(run, lambda ranks: ranks[0], signal.SIGSTOP)
        run.wait_until(lambda: "Going on" in run.log)
        assert len(run.ranks) == 3
        finish_at_once(run)


@pytest.mark.parametrize("layout", ["ddp", "fsdp"])
def test_too_few_survivors_save_and_stop(shardwright, long_run, tmp_path, layout):
    out = tmp_path / "run"
    with Running(shardwright, out, **long_run, min_ranks=4, **LAYOUTS[layout]) as run:
        lose(run, 100, 0)
        run.finish(1)
        assert_nothing_runs(run)
    (change,) = read_metrics(out, "ranks")
    step = change["step"]
    assert run.log.count("error:") == 1
    assert f"3 ranks are left, and --min-ranks is 4; step {step} is saved" in run.log
    shardwright("export", out / "checkpoints" / steps(step)[0], out=out / "exported")

    other = tmp_path / "unbroken"
    shardwright("train", out=other, stop_after=step + 5, status=None, **long_run)
    shardwright("train", out=out, stop_after=step + 5, resume=True, status=None, **long_run)
    for folder in (out, other):
        shardwright("export", folder / "checkpoints" / steps(step + 5)[0], out=folder / "end")
    assert weights_digest(out, "end") == weights_digest(other, "end")
    assert without_changes(out) == outcome(other)


def test_a_failure_that_would_recur_ends_the_run(shardwright, long_run, tmp_path):
    settings = long_run | {"optimizer": "sgd", "lr": 1e30, "precision": "fp32", "max_grad_norm": 0}
    options = {"ranks": 3, "min_ranks": 1, "max_restarts": 5, "out": tmp_path / "run"}
    assert "not finite" in shardwright.error("train", status=1, **settings, **options)
    assert not read_metrics(tmp_path / "run", "ranks")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"min_ranks": 3}, "more than the 2"),
        ({"min_ranks": 1, "reduce": "fast"}, "--sum-group"),
        ({"min_ranks": 2, "max_restarts": 1}, "asks for all the ranks"),
    ],
)
def test_what_can_not_be_kept_is_refused(shardwright, long_run, tmp_path, options, said):
    assert said in shardwright.error("train", ranks=2, out=tmp_path / "run", **long_run, **options)


def test_a_run_may_not_replace_what_a_recovery_reads(shardwright, long_run, tmp_path):
    model = shutil.copytree(long_run["model"], tmp_path / "run/model")
    settings = long_run | {"model": model, "out": tmp_path / "run", "overwrite": True}
    assert "which this run starts from" in shardwright.error("train", min_ranks=1, **settings)


def test_plan_counts_the_copies(shardwright, small_bert):
    settings = {"model": small_bert, "ranks": 4, "json": True}
    plain = shardwright.json("plan", **settings)
    kept = shardwright.json("plan", min_ranks=2, **settings)["strategies"]
    assert kept["ddp"] == plain["strategies"]["ddp"]
    extra = kept["fsdp"]["peak_bytes"] - plain["strategies"]["fsdp"]["peak_bytes"]
    # Two copies of a quarter of the weights and of AdamW's moments, give or take padding.
    assert extra == kept["fsdp"]["backup_bytes"]
    assert extra == pytest.approx(2 * 12 * plain["parameters"] / 4, rel=0.5)


def test_plan_counts_muons_next_momentum(shardwright, small_bert):
    def optimizer_bytes(**settings):
        plan = shardwright.json("plan", model=small_bert, ranks=2, json=True, **settings)
        return plan["strategies"]["ddp"]["optimizer_bytes"]

    surviving = optimizer_bytes(optimizer="muon", min_ranks=1)
    assert optimizer_bytes(optimizer="muon") < surviving == optimizer_bytes(optimizer="adamw")
