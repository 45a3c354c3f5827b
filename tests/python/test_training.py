"""Training follows transformers and PyTorch in one process, however it is sharded."""

import functools
import math

import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import models, reference
from support.command import read_metrics, weights_digest
from support.sweeps import sampled

PLAIN = {"no_shuffle": True, "dropout": 0, "precision": "fp32", "threads": 1}
# 67 records make five batches of 13 and one of 2, and so micro-batches of 3, 1 and 2.
SIZES = {"steps": 20, "batch_size": 13}
MICRO_BATCH_SIZE = 3
RECIPES = {
    # Unclipped, since clipping would hide a wrong factor just as Adam does.
    "sgd": {"lr": 0.05, "momentum": 0.9, "max_grad_norm": 0, "schedule": "constant", "ema": 0.8},
    # The keys' biases have a gradient of rounding errors alone, which the usual eps would amplify.
    "adamw": {"lr": 2e-3, "eps": 1e-6, "weight_decay": 0.1, "warmup_steps": 3, "ema": 0.9},
    "lamb": {"lr": 5e-3, "schedule": "polynomial", "power": 0.5, "warmup_steps": 4, "ema": 0.5},
}
MUON = {"lr": 2e-3, "momentum": 0.9, "eps": 1e-6, "weight_decay": 0.1}
LAYOUTS = [
    {"strategy": strategy, "ranks": ranks}
    for strategy in ["ddp", "zero1", "zero2", "fsdp"]
    for ranks in [1, 2, 3, 4]
] + [{"strategy": "hsdp", "mesh": mesh} for mesh in ["1x1", "2x1", "1x3", "2x2"]]
SOME_LAYOUTS = [
    {"strategy": "ddp", "ranks": 1},
    {"strategy": "zero1", "ranks": 2},
    {"strategy": "fsdp", "ranks": 3},
    {"strategy": "hsdp", "mesh": "2x2"},
]


@pytest.fixture(scope="module")
def expected(small_bert, records):
    @functools.cache
    def run(optimizer):
        recipe = MUON if optimizer == "muon" else RECIPES[optimizer]
        return reference.train(small_bert, records, optimizer=optimizer, **SIZES, **recipe)

    return run


@pytest.fixture
def train(shardwright, small_bert, records_file, tmp_path):
    def run(name="run", **settings):
        usual = {"model": small_bert, "data": records_file, "micro_batch_size": MICRO_BATCH_SIZE}
        shardwright("train", out=tmp_path / name, **{**usual, **PLAIN, **SIZES, **settings})
        return tmp_path / name

    return run


@pytest.mark.parametrize(
    "layout", sampled(LAYOUTS, SOME_LAYOUTS), ids=lambda layout: "-".join(map(str, layout.values()))
)
@pytest.mark.parametrize("optimizer", RECIPES)
def test_twenty_steps_follow_transformers(train, expected, optimizer, layout):
    out = train(optimizer=optimizer, **RECIPES[optimizer], **layout)
    reference.assert_run_close(out, expected(optimizer))
    reference.assert_weights_close(out / "model-ema", expected(optimizer).ema)


@pytest.mark.parametrize(
    "layout",
    [{"ranks": 8}, {"ranks": 3, "reduce": "fast"}, {"mesh": "2x2", "reduce": "fast"}],
    ids=["eight", "fast", "fast-hsdp"],
)
def test_other_layouts_follow_transformers(train, expected, layout):
    reference.assert_run_close(train(optimizer="sgd", **RECIPES["sgd"], **layout), expected("sgd"))


@pytest.mark.parametrize(
    "layout",
    [{"ranks": 1}, {"mesh": "2x2"}, {"ranks": 3, "env": {"SHARDWRIGHT_MAPPING": "0"}}]
    + [{"ranks": 3, "strategy": each} for each in ["ddp", "zero1", "zero2", "fsdp"]],
    ids=str,
)
def test_muon_follows_pytorch(train, expected, small_bert, layout):
    assert_muon_close(train(optimizer="muon", **MUON, **layout), expected("muon"), small_bert)


def test_muon_on_matrices_that_are_stored_transposed(train, records, tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=models.VOCAB_SIZE, n_embd=36, n_layer=2, n_head=3)
    config.bos_token_id = config.eos_token_id = 1
    model = models.save_model(transformers.GPT2LMHeadModel(config), tmp_path / "gpt2")
    run = reference.train(model, records, optimizer="muon", **SIZES, **MUON)
    assert_muon_close(train(model=model, optimizer="muon", ranks=3, **MUON), run, model)


def assert_muon_close(out, run, initial):
    """Muon iterates in bf16. With the rows of each batch reversed, PyTorch differs from itself by
    1.6e-4 in the loss and by 1.2% of the way that a matrix has moved."""
    assert [step["loss"] for step in read_metrics(out)] == pytest.approx(run.losses, abs=5e-4)
    before, after = (load_file(each / "model.safetensors") for each in [initial, out / "model"])
    for name, weights in run.weights.items():
        if (".layer." in name or ".h." in name) and weights.ndim == 2:
            assert (after[name] - weights).norm() < 0.03 * (weights - before[name]).norm(), name
        else:
            torch.testing.assert_close(after[name], weights, rtol=0, atol=1e-4)


def test_clipping_and_cosine_follow_pytorch(train, small_bert, records):
    recipe = {"optimizer": "sgd", "lr": 0.5, "max_grad_norm": 0.25, "schedule": "cosine"}
    run = reference.train(small_bert, records, **SIZES, **recipe)
    assert min(run.grad_norms) > 0.25
    reference.assert_run_close(train(ranks=3, **recipe), run)


@pytest.mark.parametrize("layout", [{"ranks": 3}, {"ranks": 2, "strategy": "zero1"}], ids=str)
def test_frozen_parameters_stay_and_the_rest_follow_pytorch(train, small_bert, records, layout):
    frozen = ("bert.embeddings.", "bert.encoder.layer.0.", "bert.encoder.layer.1.output.dense.w")
    patterns = ["bert.embeddings", "*.layer.0", "*.[1-9].output.dense.weight"]
    recipe = {"optimizer": "sgd", "lr": 0.2, "weight_decay": 0.1, "max_grad_norm": 0.5}
    out = train(freeze=patterns, **recipe, **layout)
    run = reference.train(small_bert, records, frozen=frozen, **SIZES, **recipe)
    reference.assert_run_close(out, run)
    before, after = (load_file(each / "model.safetensors") for each in [small_bert, out / "model"])
    for name in before:
        if name.startswith(frozen):
            assert torch.equal(before[name], after[name]), name
        elif not name.endswith("key.bias"):  # softmax ignores it, so it has no gradient
            assert not torch.equal(before[name], after[name]), name


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_stays_near_fp32(train, expected, precision):
    out = train(optimizer="sgd", **RECIPES["sgd"], ranks=2, precision=precision, loss_scale=1024)
    losses = [step["loss"] for step in read_metrics(out)]
    assert losses != pytest.approx(expected("sgd").losses, abs=1e-5)
    assert losses == pytest.approx(expected("sgd").losses, abs=0.03)


def test_fp16_overflow_on_one_rank_skips_the_step_on_all(train, small_bert, tmp_path):
    # Rank 1's one label has a gradient of scale / 1, and rank 0 has none, so it can't overflow.
    records = [
        {"input_ids": [7, 8, 9], "labels": [models.NO_LABEL] * 3},
        {"input_ids": [7, 8, 9], "labels": [models.NO_LABEL, 20, models.NO_LABEL]},
    ]
    settings = {"data": models.write_records(tmp_path / "data.jsonl", records), "ranks": 2}
    settings |= {"batch_size": 2, "micro_batch_size": 1, "precision": "fp16", "loss_scale": 2**20}
    out = train("skipped", **settings, steps=2, lr=0.01, ema=0.5)
    steps = read_metrics(out)
    assert [(s["skipped"], s["loss_scale"]) for s in steps] == [
        ("overflow", 2**20),
        ("overflow", 2**19),
    ]
    initial = load_file(small_bert / "model.safetensors")
    reference.assert_weights_close(out / "model", initial, tolerance=0)
    reference.assert_weights_close(out / "model-ema", initial, tolerance=0)

    steps = read_metrics(train("recovered", **settings, steps=20, lr=0.01))
    assert "skipped" not in steps[-1]
    assert steps[-1]["loss"] < steps[0]["loss"] / 2


def test_a_step_without_labels_changes_nothing(train, small_bert, tmp_path):
    records = [{"input_ids": [7, 8], "labels": [models.NO_LABEL] * 2}]
    out = train(data=models.write_records(tmp_path / "data.jsonl", records), steps=1, ranks=2)
    assert [(s["loss"], s["skipped"]) for s in read_metrics(out)] == [(None, "no labels")]
    initial = load_file(small_bert / "model.safetensors")
    reference.assert_weights_close(out / "model", initial, tolerance=0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_loss_that_is_not_finite_stops_the_run(
    shardwright, small_bert, records_file, tmp_path, precision
):
    message = shardwright.error(
        "train",
        status=1,
        model=small_bert,
        data=records_file,
        out=tmp_path,
        ranks=2,
        optimizer="sgd",
        lr=1e30,
        steps=100,
        precision=precision,
    )
    assert f"not finite at step {len(read_metrics(tmp_path))}" in message
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("ranks", [1, 3])
def test_eval_counts_each_sample_once(shardwright, small_bert, records, records_file, ranks):
    batch = reference.collate(records)
    output = reference.load_model(small_bert)(**batch)
    labelled = batch["labels"] != models.NO_LABEL
    correct = output.logits.argmax(-1)[labelled] == batch["labels"][labelled]
    figures = shardwright.json(
        "eval", model=small_bert, data=records_file, ranks=ranks, precision="fp32"
    )
    assert figures == {
        "loss": pytest.approx(output.loss.item(), abs=1e-5),
        "perplexity": pytest.approx(math.exp(output.loss.item()), rel=1e-4),
        "accuracy": pytest.approx(correct.float().mean().item()),
        "tokens": batch["attention_mask"].sum(),
        "labels": labelled.sum(),
        "samples": len(records),
    }


def test_evaluation_in_a_run_measures_the_saved_models(shardwright, train, text_file):
    out = train(ranks=2, lr=0.01, ema=0.9, eval_data=text_file, eval_every=8, eval_at_start=True)
    evaluations = read_metrics(out, "eval")
    assert [each["step"] for each in evaluations] == [0, 8, 16, 20]
    settings = {"data": text_file, "precision": "fp32", "micro_batch_size": MICRO_BATCH_SIZE}
    for name, key in [("model", "loss"), ("model-ema", "ema_loss")]:
        assert (
            shardwright.json("eval", model=out / name, **settings)["loss"] == evaluations[-1][key]
        )
    assert weights_digest(out) == weights_digest(train("unwatched", ranks=2, lr=0.01))


def test_predict_ranks_tokens_as_transformers_does(shardwright, small_bert):
    vocabulary = models.SPECIAL_TOKENS + models.WORDS
    ids = [vocabulary.index(word) for word in ["[CLS]", "ba", "[MASK]", "bi", "[SEP]"]]
    best = reference.load_model(small_bert)(torch.tensor([ids])).logits[0, 2].softmax(-1).topk(3)
    result = shardwright("predict", "Ba [MASK]  bi", model=small_bert, top=3, precision="fp32")
    filled, *listed = result.stdout.splitlines()
    assert filled == f"Ba {vocabulary[best.indices[0]]}  bi"
    assert [line.split()[1] for line in listed] == [vocabulary[i] for i in best.indices]
    probabilities = [float(line.split()[0]) for line in listed]
    assert probabilities == pytest.approx(best.values.tolist(), abs=1e-4)
