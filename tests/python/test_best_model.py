"""--keep-best and --patience, on a run that overfits."""

import functools
import json
import shutil

import pytest

from support import models
from support.command import read_metrics, weights_digest
from support.saved import checkpoints, outcome, snapshot, steps

RECIPE = {"lr": 0.003, "schedule": "constant", "batch_size": 8, "precision": "fp32", "threads": 1}
RECIPE |= {"ema": 0.5, "steps": 40, "eval_every": 2, "keep_best": True, "patience": 3}


@pytest.fixture(scope="module")
def recipe(small_bert, text_file, tmp_path_factory):
    data = models.write_text(tmp_path_factory.mktemp("data") / "little.txt", 16, seed=1)
    return {"model": small_bert, "data": data, "eval_data": text_file, **RECIPE}


@pytest.fixture(scope="module")
def finished(shardwright, recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    shardwright("train", **recipe, out=out, save_every=2, keep=0)
    return out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def best_of(out):
    return json.loads((out / "model-best/best.json").read_text())


def go_back_to(out, step):
    """As after a kill that came before the next checkpoint."""
    for folder in [out / "model", out / "model-ema", *(out / "checkpoints").iterdir()]:
        if not folder.name.startswith("step") or folder.name > steps(step)[0]:
            shutil.rmtree(folder)


def test_the_best_is_kept_and_the_run_ends_early(shardwright, recipe, finished, tmp_path):
    evaluations = read_metrics(finished, "eval")
    lowest, last = min(evaluations, key=lambda line: line["loss"]), evaluations[-1]
    assert 2 < lowest["step"] == best_of(finished)["step"] == last["step"] - 6
    assert read_metrics(finished)[-1]["step"] == last["step"] < recipe["steps"]
    for name, line in [("model-best", lowest), ("model", last)]:
        shardwright(
            "export", finished / "checkpoints" / steps(line["step"])[0], out=tmp_path / name
        )
        assert weights_digest(finished, name) == weights_digest(tmp_path, name)
    held_out = {"data": recipe["eval_data"], "precision": "fp32"}
    loss = shardwright.json("eval", model=finished / "model-best", **held_out)["loss"]
    assert loss == pytest.approx(lowest["loss"], rel=1e-6)
    assert "Finished early" in (finished / "report.html").read_text()


@pytest.mark.parametrize("save_every", [0, 1], ids=["saved after evaluating", "saved before"])
def test_the_count_survives_resumes(shardwright, recipe, finished, tmp_path, save_every):
    train = functools.partial(shardwright, "train", **recipe, out=tmp_path, resume=True)
    best = best_of(finished)["step"]
    for ranks, step in [(2, best), (1, best + 2), (3, best + 3)]:
        train(ranks=ranks, stop_after=step, save_every=save_every)
    train(ranks=2, strategy="ddp")
    assert outcome(tmp_path) == outcome(finished)


@pytest.mark.parametrize("offset", [-2, 0], ids=["before the best", "at the best"])
def test_a_kill_while_the_best_is_written(shardwright, recipe, finished, copy, offset):
    go_back_to(copy, best_of(copy)["step"] + offset)
    (copy / "model-best").rename(copy / "model-best.next")
    shardwright("train", **recipe, out=copy, resume=True)
    assert outcome(copy) == outcome(finished)


def test_a_best_that_is_newer_than_the_checkpoint_stays(shardwright, recipe, finished, copy):
    go_back_to(copy, 2)
    log = shardwright("train", **recipe | {"lr": 0}, out=copy, resume=True, allow_changes=True)
    assert weights_digest(copy, "model-best") == weights_digest(finished, "model-best")
    assert f"model-best from step {best_of(finished)['step']}" in log.stderr


def test_other_held_out_data_starts_the_comparison_again(shardwright, recipe, copy, records_file):
    last = read_metrics(copy)[-1]["step"]
    other = recipe | {"eval_data": records_file, "out": copy, "resume": True}
    assert "the held-out data was" in shardwright.error("train", **other)
    shardwright("train", **other, allow_changes=True)
    assert best_of(copy)["step"] >= last and read_metrics(copy)[-1]["step"] > last


def test_a_run_that_ended_early_is_finished(shardwright, recipe, finished, copy):
    again = recipe | {"out": copy, "resume": True}
    assert "Finished early" in shardwright("train", **again | {"steps": 50}).stderr
    assert outcome(copy) == outcome(finished)

    again["steps"], last = 50, read_metrics(copy)[-1]["step"]
    for flags in [{"patience": None}, {"patience": 4}, {"keep_best": None}, {"eval_every": 5}]:
        (name,) = flags
        assert f"--{name.replace('_', '-')} was" in shardwright.error("train", **again | flags)
    shutil.rmtree(copy / "model-best")
    log = shardwright("train", **again | {"patience": 4}, allow_changes=True).stderr
    assert checkpoints(copy)[-1] == steps(last + 2)[0]
    assert f"warning: step {best_of(finished)['step']} had the lowest held-out loss" in log


def test_a_resume_without_checkpoints_spares_a_best_model(shardwright, recipe, copy):
    for name in ["checkpoints", "model", "model-ema"]:
        shutil.rmtree(copy / name)
    again, before = recipe | {"out": copy, "resume": True}, snapshot(copy)
    assert "--overwrite" in shardwright.error("train", **again | {"keep_best": None})
    assert snapshot(copy) == before
    (copy / "model-best/best.json").unlink()
    assert "--overwrite" in shardwright.error("train", **again)
    plain = {"model": copy / "model-best", "keep_best": None, "patience": None, "steps": 1}
    shardwright("train", **again | plain, min_ranks=1)
    assert (copy / "model-best/model.safetensors").exists()


def test_an_earlier_runs_best(shardwright, recipe, copy):
    from_best = recipe | {"model": copy / "model-best", "out": copy, "overwrite": True}
    before = snapshot(copy)
    assert "choose another --out" in shardwright.error("train", **from_best)
    assert snapshot(copy) == before
    plain = {"keep_best": None, "patience": None, "steps": 1}
    assert "model-best is from before" in shardwright("train", **from_best | plain).stderr
    shardwright("train", **recipe | plain, out=copy, overwrite=True)
    assert not (copy / "model-best").exists()


@pytest.mark.parametrize("length, evaluated", [(5, [2, 4, 5]), (2, [1, 2])])
def test_evaluations_are_spread_by_default(shardwright, recipe, tmp_path, length, evaluated):
    log = shardwright("train", **recipe | {"eval_every": None, "steps": length}, out=tmp_path)
    assert [line["step"] for line in read_metrics(tmp_path, "eval")] == evaluated
    assert "--patience 3 cannot stop" in log.stderr


def test_they_need_a_held_out_loss(shardwright, recipe, tmp_path):
    train = functools.partial(shardwright.error, "train", out=tmp_path / "run")
    assert "--keep-best needs --eval-data" in train(**recipe | {"eval_data": None})
    assert "--patience needs" in train(**recipe | {"eval_data": None, "keep_best": None})
    assert "give one" in train(**recipe, eval_fraction=0.1)
    unlabelled = [{"input_ids": [5, 6], "labels": [-100, -100]}]
    path = models.write_records(tmp_path / "unlabelled.jsonl", unlabelled)
    assert "label" in train(**recipe | {"eval_data": path})
    assert not (tmp_path / "run").exists()
