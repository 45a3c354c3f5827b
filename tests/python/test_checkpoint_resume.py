"""A run that is stopped and resumed ends with the bytes of one that never stopped."""

import functools
import json
import shutil

import pytest
from safetensors.numpy import load_file

from support import models
from support.command import mpirun, read_metrics, weights_digest
from support.saved import checkpoints, flip_a_bit, outcome, rewrite_state, snapshot, steps

# An epoch is three steps, the last one short. The config has dropout, and the text gets masked.
# The loss scale starts so high that the first steps overflow.
RECIPE = {
    "optimizer": "lamb",
    "lr": 0.01,
    "ema": 0.9,
    "precision": "fp16",
    "loss_scale": 2**22,
    "warmup_steps": 2,
    "seed": 7,
    "steps": 11,
    "batch_size": 25,
    "micro_batch_size": 3,
    "eval_every": 2,
    "eval_at_start": True,
    "threads": 1,
}


@pytest.fixture(scope="module")
def recipe(small_bert, text_file):
    return {"model": small_bert, "data": text_file, "eval_data": text_file, **RECIPE}


@pytest.fixture(scope="module")
def unbroken(shardwright, recipe, tmp_path_factory):
    @functools.cache
    def run(**changes):
        out = tmp_path_factory.mktemp("unbroken")
        shardwright("train", **recipe | changes, out=out, no_checkpoints=True)
        assert not (out / "checkpoints").exists()
        return outcome(out)

    return run


@pytest.fixture(scope="module")
def stopped_original(shardwright, recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped")
    shardwright("train", **recipe, out=out, ranks=2, save_every=4, stop_after=7)
    assert checkpoints(out) == steps(4, 7)
    return out


@pytest.fixture
def stopped(stopped_original, tmp_path):
    """A run of two ranks with checkpoints at steps 4 and 7."""
    return shutil.copytree(stopped_original, tmp_path / "run")


@pytest.mark.parametrize("stops", [(1, 7), (5, 8), (6, 9)], ids=str)
def test_four_ranks_then_three_then_one(shardwright, recipe, unbroken, tmp_path, stops):
    train = functools.partial(shardwright, "train", **recipe, out=tmp_path, resume=True)
    train(ranks=4, strategy="fsdp", stop_after=stops[0])
    assert not (tmp_path / "model").exists()
    train(ranks=3, strategy="zero2", stop_after=stops[1])
    assert read_metrics(tmp_path)[-1]["step"] == stops[1]
    train()
    assert outcome(tmp_path) == unbroken()
    skips = ["skipped" in step for step in read_metrics(tmp_path)]
    assert skips[0] and not all(skips[:5])


def test_between_shared_memory_and_mpi(shardwright, recipe, unbroken, tmp_path):
    train = functools.partial(shardwright, "train", **recipe, out=tmp_path, resume=True)
    train(ranks=4, stop_after=5)
    assert "transport mpi" in train(launcher=mpirun(3), strategy="zero2", stop_after=8).stderr
    train(mesh="2x2")
    assert outcome(tmp_path) == unbroken()


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "sgd", "momentum": 0.9, "precision": "fp32"},
        {"optimizer": "adamw", "precision": "bf16", "freeze": "bert.embeddings"},
        {"optimizer": "muon", "precision": "fp32", "ema": None},
    ],
    ids=lambda changes: changes["optimizer"],
)
def test_other_optimizers(shardwright, recipe, unbroken, tmp_path, changes):
    train = functools.partial(shardwright, "train", **recipe | changes, out=tmp_path, resume=True)
    train(ranks=3, strategy="ddp", stop_after=4)
    train(ranks=2)
    assert outcome(tmp_path) == unbroken(**changes)


def test_a_damaged_checkpoint_is_set_aside(shardwright, recipe, unbroken, stopped):
    shard = stopped / "checkpoints/step-000007/shard-00001-of-00002.safetensors"
    flip_a_bit(shard)
    with (stopped / "metrics.jsonl").open("a") as file:
        file.write('{"event":"step","st')
    log = shardwright("train", **recipe, out=stopped, resume=True, ranks=3).stderr
    assert log.count(f"{shard} is damaged") == 1
    assert checkpoints(stopped) == ["step-000004", "step-000007.damaged", "step-000011"]
    assert outcome(stopped) == unbroken()


def test_only_damaged_checkpoints_never_mean_a_fresh_start(shardwright, recipe, stopped):
    (stopped / "checkpoints/step-000007/tokenizer.json").unlink()
    flip_a_bit(stopped / "checkpoints/step-000004/manifest.json")
    before = snapshot(stopped)
    message = shardwright.error("train", **recipe, out=stopped, resume=True, ranks=2)
    assert "every checkpoint" in message and "step-000007/tokenizer.json is missing" in message
    assert snapshot(stopped) == before


def test_what_differs_is_named(shardwright, recipe, stopped, records_file, tmp_path):
    other_weights = models.make_bert(tmp_path / "weights", seed=1)
    other_config = models.make_bert(tmp_path / "config", hidden_act="relu")
    cases = [
        ({"lr": 0.02, "seed": 8}, "--seed was 7 and is now 8; --lr was 0.01 and is now 0.02"),
        ({"data": records_file}, "--data was 67 samples, checksum"),
        ({"model": other_weights}, "the start of --model was checksum"),
        ({"model": other_config}, "the model's hidden_act was gelu and is now relu"),
        ({"steps": 9}, "--steps was 11 and is now 9"),
        ({"warmup_steps": None}, "--warmup-steps was 2 and is now 0"),
        ({"ema": None}, "--ema was 0.9 and is now none"),
        ({"batch_size": 24}, "--batch-size was 25"),
        ({"optimizer": "adamw"}, "--optimizer was lamb"),
        ({"precision": "fp32"}, "--precision was fp16"),
        ({"dropout": 0}, "--dropout was none"),
        ({"freeze": "cls"}, "--freeze was none"),
        ({"no_shuffle": True}, "--no-shuffle was false"),
    ]
    before = snapshot(stopped)
    for changes, difference in cases:
        message = shardwright.error("train", **recipe | changes, out=stopped, resume=True)
        assert difference in message and "--allow-changes" in message
    assert "--resume" in shardwright.error("train", **recipe, out=stopped)

    allowed = {"out": stopped, "resume": True, "allow_changes": True}
    deeper = models.make_bert(tmp_path / "deeper", num_hidden_layers=3)
    assert "no model/bert.encoder.layer.2" in shardwright.error(
        "train", **recipe | allowed | {"model": deeper}
    )
    assert "past the end" in shardwright.error("train", **recipe | allowed | {"steps": 6})
    assert snapshot(stopped) == before


def test_files_may_move(shardwright, recipe, unbroken, stopped, tmp_path):
    moved = {
        "model": shutil.copytree(recipe["model"], tmp_path / "moved"),
        "data": shutil.copy(recipe["data"], tmp_path / "moved.txt"),
    }
    shardwright("train", **recipe | moved, out=stopped, resume=True)
    assert outcome(stopped) == unbroken()


def test_changes_take_effect_when_allowed(shardwright, recipe, stopped, tmp_path):
    shardwright("export", stopped, out=tmp_path / "before")
    changes = {"optimizer": "sgd", "momentum": 0.9, "lr": 0, "batch_size": 30, "ema": None}
    allowed = {"out": stopped, "resume": True, "allow_changes": True}
    assert "--lr was 0.01" in shardwright("train", **recipe | changes | allowed).stderr
    assert weights_digest(stopped) == weights_digest(tmp_path, "before")
    # Step 7 took the first 25 samples of the third epoch.
    places = [(step["epoch"], step["samples"]) for step in read_metrics(stopped)[6:]]
    assert places == [(3, 25), (3, 30), (3, 12), (4, 30), (4, 30)]


def test_an_average_added_later_starts_from_the_checkpoint(shardwright, recipe, tmp_path):
    train = functools.partial(shardwright, "train", out=tmp_path, resume=True)
    train(**recipe | {"ema": None}, stop_after=8)
    train(**recipe | {"ema": 0.5, "lr": 0}, allow_changes=True)
    assert weights_digest(tmp_path, "model-ema") == weights_digest(tmp_path)


def test_a_finished_run_can_be_made_longer(shardwright, recipe, unbroken, tmp_path):
    constant = recipe | {"schedule": "constant", "out": tmp_path, "resume": True}
    shardwright("train", **constant | {"steps": 6})
    finished = outcome(tmp_path)
    shutil.rmtree(tmp_path / "model")
    shardwright("train", **constant | {"steps": 6})
    assert outcome(tmp_path) == finished
    shardwright("train", **constant, ranks=2)
    assert outcome(tmp_path) == unbroken(schedule="constant")


def test_a_longer_preset_keeps_its_warm_up(shardwright, text_file, tmp_path):
    preset = {"model": "bert-tiny", "data": text_file, "batch_size": 1, "schedule": "constant"}
    shardwright("train", **preset, out=tmp_path, steps=20, stop_after=2)
    shardwright("train", **preset, out=tmp_path, steps=2000, stop_after=3, resume=True)
    first, second, third = (step["lr"] for step in read_metrics(tmp_path))
    assert first == 0 and second == third


def test_a_run_at_its_stop_goes_no_further(shardwright, recipe, stopped):
    before = outcome(stopped)
    shardwright("train", **recipe, out=stopped, resume=True, stop_after=7)
    assert outcome(stopped) == before


@pytest.mark.parametrize("keep, kept", [(None, [9, 11]), (1, [11]), (0, [3, 6, 9, 11])])
def test_keep(shardwright, recipe, tmp_path, keep, kept):
    shardwright("train", **recipe, out=tmp_path, save_every=3, keep=keep)
    assert checkpoints(tmp_path) == steps(*kept)


def test_overwrite_forgets_the_old_checkpoints(shardwright, recipe, stopped):
    (stopped / "checkpoints/notes.txt").write_text("mine")
    shardwright("train", **recipe, out=stopped, overwrite=True, stop_after=2)
    assert checkpoints(stopped) == ["notes.txt", *steps(2)]


def test_overwrite_forgets_the_old_models(shardwright, recipe, tmp_path):
    shardwright("train", **recipe | {"steps": 1}, out=tmp_path)
    assert len(list(tmp_path.glob("model*"))) == 2
    shardwright("train", **recipe, out=tmp_path, overwrite=True, stop_after=2)
    assert not list(tmp_path.glob("model*"))


def test_overwrite_keeps_the_model_that_it_starts_from(shardwright, recipe, tmp_path):
    out, copy = tmp_path / "run", tmp_path / "copy"
    shardwright("train", **recipe | {"steps": 1}, out=out)
    shardwright("train", **recipe | {"model": out / "model"}, out=copy)
    in_place = recipe | {"model": out / "model", "out": out}
    log = shardwright("train", **in_place, overwrite=True, stop_after=2).stderr
    assert "model is older than this checkpoint" in log
    shardwright("train", **in_place, resume=True)
    assert outcome(out) == outcome(copy)


def test_a_recipe_must_have_the_same_keys(shardwright, recipe, stopped):
    def refusal(change):
        rewrite_state(stopped / "checkpoints/step-000007", change)
        return shardwright.error("train", **recipe, out=stopped, resume=True)

    state = json.loads((stopped / "checkpoints/step-000007/state.json").read_text())
    assert all(key.isidentifier() for key in state["recipe"])
    assert "--seed was absent and is now 7" in refusal(lambda state: state["recipe"].pop("seed"))
    assert "rank was 8 and is now absent" in refusal(lambda state: state["recipe"].update(rank=8))
    assert "use a newer one" in refusal(lambda state: state.update(recipe_version=99))


def test_resume_does_not_replace_a_model_that_has_no_checkpoint(shardwright, recipe, tmp_path):
    shardwright("train", **recipe | {"steps": 1}, out=tmp_path, no_checkpoints=True)
    assert "--overwrite" in shardwright.error("train", **recipe, out=tmp_path, resume=True)


def test_ranks_must_see_the_same_folder(shardwright, recipe, tmp_path):
    in_own_folder = 'mkdir -p $SHARDWRIGHT_RANK/run && cd $SHARDWRIGHT_RANK && exec "$@"'
    launcher = [str(shardwright.path), "run", "-n", "2", "--", "sh", "-c", in_own_folder, "sh"]
    message = shardwright.error("train", **recipe, out="run", launcher=launcher, cwd=tmp_path)
    assert "not the folder that rank 0 sees" in message and "rank 1" in message
    assert not any(snapshot(tmp_path).values())


def test_the_optimizer_state_is_pytorchs(shardwright, small_bert, records, records_file, tmp_path):
    import torch
    from transformers import BertForMaskedLM

    settings = {"model": small_bert, "data": records_file, "out": tmp_path, "precision": "fp32"}
    plain = {"dropout": 0, "no_shuffle": True, "max_grad_norm": 0, "batch_size": 1}
    shardwright("train", **settings, **plain, steps=1)
    model = BertForMaskedLM.from_pretrained(small_bert)
    optimizer = torch.optim.AdamW(model.parameters())
    model(**{key: torch.tensor([ids]) for key, ids in records[0].items()}).loss.backward()
    optimizer.step()

    checkpoint = tmp_path / "checkpoints/step-000001"
    saved = load_file(checkpoint / "shard-00000-of-00001.safetensors")
    for name, parameter in model.named_parameters():
        for slot, smallest in [("exp_avg", 1e-7), ("exp_avg_sq", 1e-12)]:
            ours = torch.from_numpy(saved[f"optimizer.{slot}/{name}"])
            expected = optimizer.state[parameter][slot]
            torch.testing.assert_close(ours, expected, rtol=1e-3, atol=smallest)
    assert json.loads((checkpoint / "state.json").read_text())["sample"] == 1
