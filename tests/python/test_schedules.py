"""The rate of each step is that of transformers' scheduler."""

import json

import pytest
import torch
import transformers

from support.command import read_metrics

LR, STEPS = 0.01, 13
# Our flags, and transformers' name for the schedule with its arguments.
CASES = [
    ({"schedule": "constant"}, "constant_with_warmup", {}),
    ({"schedule": "linear"}, "linear", {}),
    ({"schedule": "linear", "min_lr": 0.002}, "polynomial", {"lr_end": 0.002}),
    ({"schedule": "cosine", "min_lr": 0.002}, "cosine_with_min_lr", {"min_lr": 0.002}),
    ({"schedule": "polynomial", "power": 2}, "polynomial", {"power": 2}),
    ({"schedule": "polynomial", "power": 2, "min_lr": 0}, "polynomial", {"power": 2, "lr_end": 0}),
    ({"schedule": "wsd"}, "warmup_stable_decay", {"num_decay_steps": 2}),
    (
        {"schedule": "wsd", "decay_steps": 6, "min_lr": 0.002},
        "warmup_stable_decay",
        {"num_decay_steps": 6, "min_lr_ratio": 0.2},
    ),
    ({"schedule": "wsd", "decay_steps": 12}, "warmup_stable_decay", {"num_decay_steps": 12}),
]


@pytest.fixture
def run(small_bert, records_file, tmp_path):
    sizes = {"batch_size": 1, "threads": 1, "steps": STEPS}
    return {"model": small_bert, "data": records_file, "out": tmp_path, "lr": LR, **sizes}


@pytest.mark.parametrize("flags, name, arguments", CASES, ids=[str(case[0]) for case in CASES])
def test_rates_are_those_of_transformers(shardwright, run, flags, name, arguments):
    shardwright("train", **run, **flags, warmup_ratio=0.17, no_checkpoints=True)
    warmup_steps = 3  # TrainingArguments rounds 2.21 up
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=LR)
    scheduler = transformers.get_scheduler(name, optimizer, warmup_steps, STEPS, arguments)
    expected = []
    for _ in range(STEPS):
        expected.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    assert [step["lr"] for step in read_metrics(run["out"])] == pytest.approx(expected, rel=1e-12)


def test_a_longer_run_keeps_its_warm_up_and_moves_its_decay(shardwright, run):
    run |= {"schedule": "wsd", "warmup_ratio": 0.1, "resume": True}
    shardwright("train", **run, stop_after=5)
    for flags, difference in [
        ({"warmup_ratio": 0.11}, "--warmup-ratio was 0.1 and is now 0.11"),
        ({"min_lr": 0.001}, "--min-lr was none and is now 0.001"),
        ({"decay_steps": 4}, "--decay-steps was none and is now 4"),
    ]:
        assert difference in shardwright.error("train", **run | flags)
    shardwright("train", **run | {"steps": 60}, stop_after=56)
    rates = [step["lr"] for step in read_metrics(run["out"])]
    assert rates[:55] == [0, LR / 2] + [LR] * 53 and rates[55] < LR


def test_flags_that_contradict_each_other_or_do_nothing(shardwright, run, tmp_path):
    assert "give one" in shardwright.error("train", **run, warmup_steps=1, warmup_ratio=0.1)
    assert "must be below --lr" in shardwright.error("train", **run, min_lr=LR)
    config = tmp_path / "flags.json"
    config.write_text(json.dumps({"warmup_ratio": 0.5, "min_lr": 0.001, "decay_steps": 2}))
    log = shardwright("train", **run, config=config, warmup_steps=1, schedule="constant").stderr
    assert "1 step of warm-up" in log
    assert "--min-lr has no effect" in log and "--decay-steps has no effect" in log
