"""--precision int8 gives the same bytes however it is run, and learns as fp32 does."""

import json

import pytest

from support import models
from support.command import read_metrics, weights_digest

RECIPE = {"lr": 0.003, "seed": 7, "steps": 6, "batch_size": 24, "micro_batch_size": 6}
# This level and those below it widen bf16, and so agree in the products that aren't in 8 bits too.
WIDENING = {"SHARDWRIGHT_MAX_ISA": "avx512"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its wide layer is deep enough for partial sums, and large enough for several threads."""
    return models.make_bert(
        tmp_path_factory.mktemp("model"), hidden_size=72, intermediate_size=1100
    )


@pytest.fixture(scope="module")
def train(shardwright, model, text_file, tmp_path_factory):
    def run(out=None, call=shardwright, **settings):
        out = out or tmp_path_factory.mktemp("run")
        files = {"model": model, "data": text_file, "eval_data": text_file, "out": out}
        usual = {"precision": "int8", "threads": 1, "env": WIDENING}
        return out, call("train", **{**files, **RECIPE, **usual, **settings})

    return run


@pytest.fixture(scope="module")
def alone(train):
    out, result = train()
    assert "precision int8" in result.stdout + result.stderr
    return out


@pytest.mark.parametrize(
    "layout",
    [
        {"threads": 3},
        {"ranks": 2, "threads": 2, "strategy": "ddp"},
        {"ranks": 3},
        {"mesh": "2x2"},
        {"recompute": True, "threads": 4},
        {"env": {"SHARDWRIGHT_MAX_ISA": "avx2"}},
    ],
    ids=str,
)
def test_the_layout_changes_no_byte(train, alone, layout):
    assert weights_digest(train(**layout)[0]) == weights_digest(alone)


def test_a_resume_changes_no_byte_and_notices_another_precision(shardwright, train, alone):
    out, _ = train(stop_after=3)
    _, message = train(out, shardwright.error, resume=True, precision="bf16")
    assert "--precision" in message
    train(out, resume=True, ranks=2)
    assert weights_digest(out) == weights_digest(alone)


def test_losses_and_gradients_stay_near_those_of_fp32(train, tmp_path):
    data = tmp_path / "learnable.txt"
    data.write_text((" ".join(models.WORDS[:12]) + "\n") * 48)
    steps, in_bf16, exact = (
        read_metrics(train(data=data, precision=name)[0]) for name in ["int8", "bf16", "fp32"]
    )
    assert steps[0]["loss"] != in_bf16[0]["loss"]
    assert exact[-1]["loss"] < 0.8 * exact[0]["loss"]
    for name, tolerance in [("loss", 0.01), ("grad_norm", 0.05)]:
        wanted = [step[name] for step in exact]
        assert [step[name] for step in steps] == pytest.approx(wanted, rel=tolerance)


def test_eval_and_predict_take_it(shardwright, alone, text_file):
    def loss(precision):
        flags = {"model": alone / "model", "data": text_file, "precision": precision}
        return shardwright.json("eval", **flags)["loss"]

    assert loss("bf16") != loss("int8") == pytest.approx(loss("fp32"), rel=0.01)
    flags = {"model": alone / "model", "precision": "int8"}
    assert shardwright("predict", "the [MASK]", **flags).stdout


def test_a_plan_is_that_of_bf16_and_a_gpu_refuses_it(shardwright, model):
    plan = json.loads(shardwright("plan", "--json", model=model, precision="int8").stdout)
    assert plan == shardwright.json("plan", "--json", model=model, precision="bf16") | {
        "precision": "int8"
    }
    message = shardwright.error("plan", model=model, precision="int8", device="cuda")
    assert "--precision int8 is for CPUs" in message
