"""--optimizer-state bf16."""

import functools
import shutil

import pytest

from support.command import read_metrics
from support.saved import outcome, rewrite_state

RECIPE = {"precision": "fp32", "lr": 0.003, "steps": 6, "batch_size": 12, "micro_batch_size": 4}


@pytest.fixture(scope="module")
def train(shardwright, small_bert, text_file):
    return functools.partial(shardwright, "train", model=small_bert, data=text_file, **RECIPE)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lamb", "muon"])
def test_the_same_bytes_on_any_mesh_and_after_a_resume(train, tmp_path, optimizer):
    momentum = 0.9 if optimizer == "sgd" else None
    run = functools.partial(train, optimizer=optimizer, momentum=momentum, optimizer_state="bf16")
    log = run(out=tmp_path / "unbroken", threads=2).stderr
    assert f"{optimizer} with its state in bf16" in log
    run(out=tmp_path / "broken", ranks=3, strategy="fsdp", stop_after=2)
    run(out=tmp_path / "broken", ranks=2, strategy="ddp", resume=True)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_it_learns_as_fp32_does(train, tmp_path):
    def losses(state):
        train(out=tmp_path / state, optimizer_state=state, steps=100, no_checkpoints=True)
        return [step["loss"] for step in read_metrics(tmp_path / state)]

    wide, narrow = losses("fp32"), losses("bf16")
    learned = sum(wide[:10]) - sum(wide[-10:])
    assert narrow != wide and abs(sum(narrow[-10:]) - sum(wide[-10:])) < 0.02 * learned


@pytest.mark.parametrize("was, now", [("fp32", "bf16"), ("bf16", "fp32")])
def test_a_checkpoint_opens_with_the_other_type_if_that_is_meant(
    shardwright, train, tmp_path, was, now
):
    changed, kept = tmp_path / "changed", tmp_path / "kept"
    train(out=kept, optimizer_state=was, stop_after=3)
    shutil.copytree(kept, changed)
    resume = train.keywords | {"out": changed, "optimizer_state": now, "resume": True}
    assert f"--optimizer-state was {was} and is now {now}" in shardwright.error("train", **resume)
    shardwright("train", **resume, allow_changes=True)
    train(out=kept, optimizer_state=was, resume=True)
    for a, b in zip(read_metrics(changed), read_metrics(kept), strict=True):
        assert a["loss"] == pytest.approx(b["loss"], rel=2e-5)


def test_an_older_recipe_had_fp32(train, tmp_path):
    def age(state):
        state["recipe_version"] = 3
        del state["recipe"]["optimizer_state"]

    train(out=tmp_path, stop_after=1)
    rewrite_state(tmp_path / "checkpoints/step-000001", age)
    train(out=tmp_path, resume=True)
    assert read_metrics(tmp_path)[-1]["step"] == RECIPE["steps"]
