"""One sum group gives the bytes of one process on any mesh, and on any number of hosts."""

import functools
import json
import math

import pytest

from support import models
from support.command import mpirun, read_metrics, weights_digest

# Nine micro-batches a step, and six in the last of an epoch: most sum groups leave a short one.
RECIPE = {"optimizer": "sgd", "lr": 0.1, "steps": 4, "batch_size": 25, "micro_batch_size": 3}


def hosts(count, size, delays=None):
    env = {"SHARDWRIGHT_TEST_HOST_SIZE": str(size)}
    if delays:
        env["SHARDWRIGHT_TEST_DELAYS"] = str(delays)
    return {"launcher": mpirun(count * size), "env": env}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.make_bert(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def train(shardwright, model, text_file, tmp_path_factory):
    def run(out=None, **settings):
        out = out or tmp_path_factory.mktemp("run")
        files = {"model": model, "data": text_file, "out": out}
        result = shardwright("train", **{**files, **RECIPE, "threads": 1, **settings})
        return out, result.stdout + result.stderr

    return run


@pytest.fixture(scope="module")
def alone(train):
    return functools.cache(lambda size: weights_digest(train(sum_group=size)[0]))


def test_the_sum_group_decides_the_bits_and_is_1_on_one_host(train, alone):
    assert len({alone(size) for size in [1, 2, 3, 6]}) == 4
    out, text = train(ranks=2, strategy="ddp")
    assert "sum group 1\n" in text
    assert weights_digest(out) == alone(1)


@pytest.mark.parametrize(
    ("shape", "settings", "size"),
    [
        ((2, 2), {"strategy": "fsdp"}, 1),
        ((2, 2, 1), {"strategy": "fsdp", "sum_group": "auto"}, 2),
        ((2, 2), {"strategy": "fsdp", "sum_group": 3}, 3),
        ((3, 1), {"strategy": "zero2", "sum_group": 2}, 2),
        ((11, 1), {"strategy": "fsdp"}, 1),  # too many to all-gather directly
        ((2, 2, 2), {"strategy": "hsdp"}, 6),
        ((3, 2), {"strategy": "hsdp"}, 4),
        ((2, 2), {"strategy": "hsdp", "reduce": "exact"}, 1),
        ((2, 2), {"strategy": "ddp"}, 6),
        ((2, 2), {"strategy": "zero1"}, 3),
    ],
    ids=str,
)
def test_hosts_give_the_bytes_of_one_process(train, alone, shape, settings, size):
    out, text = train(**hosts(*shape), **settings)
    assert f"sum group {size}\n" in text
    assert weights_digest(out) == alone(size)


def test_a_batch_larger_than_the_data_is_shared_by_the_hosts(train):
    _, text = train(**hosts(2, 1), strategy="ddp", batch_size=1000, steps=1)
    assert "sum group 12\n" in text  # half of the 23 micro-batches that the data fills


def test_a_resume_on_another_mesh_keeps_the_sum_group(train, alone):
    out, _ = train(**hosts(2, 2), strategy="hsdp", stop_after=2, status=None)
    _, text = train(out, ranks=3, resume=True)
    assert "sum group 6\n" in text and "bits will differ" not in text
    assert weights_digest(out) == alone(6)


def test_a_resume_with_another_sum_group_says_so(train):
    out, _ = train(sum_group=3, stop_after=2, status=None)
    _, text = train(out, sum_group=2, resume=True)
    assert "--sum-group was 3, so the bits will differ" in text and "sum group 2\n" in text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sum_group": 0}, "--sum-group takes auto or a whole number from 1"),
        ({"sum_group": 2, "reduce": "fast"}, "--sum-group contradicts --reduce fast"),
    ],
)
def test_refusals(train, settings, message):
    assert message in train(status=2, **settings)[1]


def test_plan_and_the_summary_say_what_auto_saves(shardwright, train, tmp_path):
    model = models.make_bert(tmp_path, hidden_size=192)
    settings = {"model": model, "strategy": "fsdp", "batch_size": 12, "precision": "fp32"}
    where = {"ranks": 4, "ranks_per_host": 2, "micro_batch_size": 3}
    runs = [train(**hosts(2, 2), **settings, sum_group=size) for size in [1, "auto"]]
    sent, sent_with_auto = (read_metrics(out)[-1]["sent_bytes"] for out, _ in runs)
    plan = json.loads(shardwright("plan", json=True, **where, **settings).stdout)
    figures = plan["strategies"]["fsdp"]
    saved = figures["link_bytes"] - figures["least_link_bytes"]
    # Each of a host's ranks saves half, but for the padding that makes shards equal.
    assert 2 * (sent - sent_with_auto) == pytest.approx(saved, rel=0.1)
    advice = f" {saved / figures['link_bytes']:.0%} less with --sum-group auto"
    assert advice in runs[0][1] and advice in shardwright("plan", **where, **settings).stdout
    assert "less with" not in runs[1][1]


def test_control_messages_grow_no_faster_than_the_logarithm_of_the_ranks(train, tmp_path):
    """Every micro-batch has labels, so the ranks keep to the regular schedule."""
    config = {"model_type": "gpt2", "n_layer": 2, "n_embd": 96, "n_head": 2, "vocab_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(config | {"n_positions": 8}))
    record = json.dumps({"input_ids": [1, 2, 3], "labels": [1, 2, 3]})
    (tmp_path / "data.jsonl").write_text(f"{record}\n" * 32)
    files = {"model": tmp_path, "data": tmp_path / "data.jsonl", "no_checkpoints": True}

    def count(ranks):
        settings = {"ranks": ranks, "batch_size": ranks, "micro_batch_size": 1}
        out, _ = train(env={"SHARDWRIGHT_MAPPING": "0"}, **files, **settings)
        return min(step["messages"] for step in read_metrics(out))

    assert 0 < count(32) <= count(16) * math.log2(32) / math.log2(16)
