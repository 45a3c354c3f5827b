"""Ranks that were given different jobs are refused. Each has a folder of its own, as on a host."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import models
from support.command import weights_digest

JOB = {"model": "m", "data": "text.txt", "steps": 2, "batch_size": 6, "threads": 1}


@pytest.fixture
def hosts(small_bert, text_file, tmp_path):
    folders = [tmp_path / str(rank) for rank in range(3)]
    for folder in folders:
        shutil.copytree(small_bert, folder / "m")
        shutil.copy(text_file, folder / "text.txt")
    return folders


@pytest.fixture
def job(shardwright, hosts, tmp_path):
    """Settings for three ranks, of which rank 1 also gets `flags`."""

    def settings(flags=""):
        script = (
            f'cd $SHARDWRIGHT_RANK; [ $SHARDWRIGHT_RANK != 1 ] || set -- "$@" {flags}; exec "$@"'
        )
        launcher = [str(shardwright.path), "run", "-n", "3", "--", "sh", "-c", script, "sh"]
        return {**JOB, "launcher": launcher, "cwd": tmp_path, "out": tmp_path / "run"}

    return settings


def test_equal_copies_train_as_one(shardwright, job, hosts, tmp_path):
    config = hosts[2] / "m/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"_name_or_path": "elsewhere"}))
    shardwright("train", **job("--threads 2 --timeout 900 --model ../0/m"))
    shardwright("train", **JOB, cwd=hosts[0], out=tmp_path / "alone")
    assert weights_digest(tmp_path / "run") == weights_digest(tmp_path / "alone")


@pytest.mark.parametrize(
    "flags, difference",
    [
        ("--seed 5", "--seed is 0 on ranks 0, 2 but 5 on rank 1"),
        ("--batch-size 5", "--batch-size is 6 on ranks 0, 2 but 5 on rank 1"),
        ("--micro-batch-size 1", "--micro-batch-size is 4 on"),
        ("--dropout 0.5", "--dropout is not given on ranks 0, 2 but 0.5 on rank 1"),
        ("--no-shuffle", "--no-shuffle is not given on"),
        ("--seq-len 8", "--seq-len is not given on"),
        ("--betas 0.9,0.98", "--betas is [0.9,0.999] on"),
        ("--weight-decay 0.010000000000000002", "but 0.010000000000000002 on rank 1"),
        ("--freeze cls", '--freeze is [] on ranks 0, 2 but ["cls"] on rank 1'),
        ("--eval-data text.txt", "--eval-data is not given on"),
        ("--keep-best", "--keep-best is not given on"),
        ("--lora-rank 2", "--lora-rank is 0 on ranks 0, 2 but 2 on rank 1"),
        ("--from-scratch", "--from-scratch is not given on"),
    ],
)
def test_flags(shardwright, job, tmp_path, flags, difference):
    assert difference in shardwright.error("train", **job(flags))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("strategy", ["fsdp", "ddp"])
def test_one_weight(shardwright, job, hosts, strategy):
    path = hosts[1] / "m/model.safetensors"
    tensors = load_file(path)
    tensors["bert.embeddings.word_embeddings.weight"][-1, -1] += 1
    save_file(tensors, path)
    message = shardwright.error("train", **job(), strategy=strategy)
    assert "weights" in message and "on ranks 0, 2" in message and "on rank 1" in message


def test_one_weight_of_an_adapter(shardwright, job, hosts, tmp_path):
    shardwright("train", **JOB, lora_rank=2, cwd=hosts[0], out=tmp_path / "first")
    copies = [shutil.copytree(tmp_path / "first/adapter", host / "adapter") for host in hosts]
    tensors = load_file(copies[1] / "adapter_model.safetensors")
    tensors[max(tensors)][0, 0] += 1
    save_file(tensors, copies[1] / "adapter_model.safetensors")
    message = shardwright.error("train", **job() | {"model": "adapter"})
    assert "the adapter" in message and "on rank 1" in message


def test_another_folder_that_the_rank_can_see(shardwright, job, hosts):
    models.make_bert(hosts[1] / "other", seed=1)
    message = shardwright.error("train", **job("--model other"))
    assert "weights" in message and "on rank 1" in message


def test_a_resume_needs_only_the_weights_of_rank_0(shardwright, job, hosts, tmp_path):
    def store_pooler(host, value):
        path = host / "m/model.safetensors"
        save_file(load_file(path) | {name: np.full((36, 36), value, np.float32)}, path)

    name = "bert.pooler.dense.weight"
    for host in hosts:
        # The last rank's pages then reach into the pooler.
        models.make_bert(host / "m", intermediate_size=1000)
        store_pooler(host, 1)
    shardwright("train", **job(), stop_after=1)
    store_pooler(hosts[2], 2)
    (hosts[1] / "m/model.safetensors").unlink()
    shardwright("train", **job(), resume=True)
    assert (load_file(tmp_path / "run/model/model.safetensors")[name] == 1).all()


def test_weights_that_one_rank_lacks(shardwright, job, hosts):
    (hosts[2] / "m/model.safetensors").unlink()
    assert "on ranks 0-1 but none on rank 2" in shardwright.error("train", **job())


def test_the_config_also_under_eval(shardwright, job, hosts):
    path = hosts[2] / "m/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hidden_act": "relu"}))
    difference = "config.json's hidden_act is gelu on ranks 0-1 but relu on rank 2"
    assert difference in shardwright.error("train", **job())
    assert difference in shardwright.error("eval", **job() | {"steps": None, "out": None})


def test_data(shardwright, job, hosts):
    models.write_text(hosts[1] / "text.txt", 66)
    message = shardwright.error("train", **job())
    assert "--data" in message and "on rank 1" in message
