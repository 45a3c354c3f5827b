"""The trained weights are the same bytes however a run is spread out."""

import functools

import pytest

from support import models
from support.command import mpirun, read_metrics, weights_digest
from support.sweeps import sampled

# Two epochs and a bit, each ending in a short batch; the config has dropout, and text gets masked.
RECIPE = {
    "optimizer": "lamb",
    "lr": 0.01,
    "max_grad_norm": 0.5,
    "ema": 0.9,
    "seed": 7,
    "steps": 7,
    "batch_size": 25,
    "micro_batch_size": 3,
}
MESSAGES = {"SHARDWRIGHT_MAPPING": "0"}
LAYOUTS = {
    "2-threads": {"threads": 2},
    "8-threads": {"threads": 8},
    "fsdp-2": {"ranks": 2, "threads": 2},
    "fsdp-3": {"ranks": 3},
    "fsdp-8": {"ranks": 8},
    "ddp-4": {"ranks": 4, "strategy": "ddp"},
    "zero1-3": {"ranks": 3, "strategy": "zero1"},
    "zero2-2": {"ranks": 2, "strategy": "zero2"},
    "hsdp-2x2": {"mesh": "2x2"},
    "hsdp-2x4": {"mesh": "2x4"},
    "fsdp-4-messages": {"ranks": 4, "env": MESSAGES},
    "ddp-2-messages": {"ranks": 2, "strategy": "ddp", "env": MESSAGES},
    "zero1-4-messages": {"ranks": 4, "strategy": "zero1", "env": MESSAGES},
    "zero2-3-messages": {"ranks": 3, "strategy": "zero2", "env": MESSAGES},
    "hsdp-2x2-messages": {"mesh": "2x2", "env": MESSAGES},
}
SOME_LAYOUTS = ["2-threads", "8-threads", "fsdp-3", "hsdp-2x2", "zero2-3-messages"]
PRECISIONS = ["fp32", "bf16"]


@pytest.fixture(scope="module")
def train(shardwright, text_file, tmp_path_factory):
    # The wide layer gives products a long inner dimension, which threads could cut differently.
    model = models.make_bert(tmp_path_factory.mktemp("wide"), intermediate_size=4100)

    def run(**settings):
        out = tmp_path_factory.mktemp("run")
        files = {"model": model, "data": text_file, "eval_data": text_file, "out": out}
        shardwright("train", **{**files, **RECIPE, "threads": 1, **settings})
        return {
            "weights": weights_digest(out),
            "ema": weights_digest(out, "model-ema"),
            "steps": [(s["loss"], s["grad_norm"], s["samples"]) for s in read_metrics(out)],
            "eval": [each["loss"] for each in read_metrics(out, "eval")],
        }

    return run


@pytest.fixture(scope="module")
def alone(train):
    return functools.cache(lambda precision: train(precision=precision))


def test_the_recipe_clips_and_has_short_batches(alone):
    _, norms, samples = zip(*alone("fp32")["steps"], strict=True)
    assert max(norms) > RECIPE["max_grad_norm"]
    assert samples == (25, 25, 17, 25, 25, 17, 25)


@pytest.mark.parametrize(
    "change", [{"seed": 8}, {"dropout": 0}, {"no_shuffle": True}, {"precision": "bf16"}], ids=str
)
def test_what_should_matter_does(train, alone, change):
    assert train(**{"precision": "fp32", **change})["weights"] != alone("fp32")["weights"]


@pytest.mark.parametrize("layout", sampled(LAYOUTS, SOME_LAYOUTS))
@pytest.mark.parametrize("precision", PRECISIONS)
def test_shared_memory(train, alone, precision, layout):
    assert train(precision=precision, **LAYOUTS[layout]) == alone(precision)


@pytest.mark.more_layouts
@pytest.mark.parametrize(
    "ranks, layout, precision",
    [
        (3, {"strategy": "fsdp"}, "fp32"),
        (2, {"strategy": "fsdp"}, "bf16"),
        (2, {"strategy": "ddp"}, "fp32"),
        (3, {"strategy": "zero1"}, "bf16"),
        (2, {"strategy": "zero2"}, "fp32"),
        (4, {"mesh": "2x2"}, "bf16"),
    ],
    ids=str,
)
def test_mpirun(train, alone, ranks, layout, precision):
    run = train(launcher=mpirun(ranks), reduce="exact", precision=precision, **layout)
    assert run == alone(precision)


@pytest.mark.more_layouts
@pytest.mark.parametrize(
    "seed, layout",
    list(enumerate(["fsdp-3", "ddp-4", "hsdp-2x2", "fsdp-4-messages", "zero2-3-messages"], 1)),
)
def test_injected_delays(train, alone, seed, layout):
    precision = PRECISIONS[seed % 2]
    env = {**LAYOUTS[layout].get("env", {}), "SHARDWRIGHT_TEST_DELAYS": str(seed)}
    assert train(precision=precision, **{**LAYOUTS[layout], "env": env}) == alone(precision)


def test_initial_weights_and_fp16(train):
    settings = {"from_scratch": True, "precision": "fp16", "loss_scale": 2**18}
    assert train(**settings, mesh="2x3") == train(**settings)


def test_muon(train):
    settings = {"optimizer": "muon", "steps": 2}
    assert train(**settings, ranks=3, threads=2) == train(**settings)
