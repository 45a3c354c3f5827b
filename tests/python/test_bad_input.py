"""Bad input gives one message that names its cause, and exit status 2, and nothing is written."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from support import models
from support.command import mpirun, read_metrics, weights_digest

GOOD = '{"input_ids": [5, 6, 7], "labels": [5, -100, 7]}\n'


@pytest.fixture
def refusal(shardwright, small_bert, records_file, tmp_path):
    def run(*words, **settings):
        usual = {"model": small_bert, "data": records_file, "out": tmp_path / "out", "ranks": 3}
        message = shardwright.error("train", *words, **{**usual, **settings})
        assert not (tmp_path / "out").exists()
        return message

    return run


@pytest.fixture
def model(small_bert, tmp_path):
    return shutil.copytree(small_bert, tmp_path / "model")


BAD_DATA = {
    "missing": (None, "No such file"),
    "empty": ("", "empty"),
    "cut off": (GOOD + GOOD[:20], ":2"),
    "malformed": (GOOD * 2 + "{input_ids}\n", ":3"),
    "id outside the vocabulary": (GOOD + '{"input_ids": [5, 9999]}\n', "9999"),
    "negative id": ('{"input_ids": [-3]}\n', "-3"),
    "label outside the vocabulary": ('{"input_ids": [5], "labels": [777]}\n', "777"),
    "labels of another length": ('{"input_ids": [5, 6], "labels": [5]}\n', "labels"),
    "longer than the positions": (GOOD + json.dumps({"input_ids": [5] * 41}), "41 tokens"),
}


@pytest.mark.parametrize("flag", ["data", "eval_data"])
@pytest.mark.parametrize("case", BAD_DATA)
def test_data(refusal, tmp_path, flag, case):
    content, cause = BAD_DATA[case]
    path = tmp_path / "bad.jsonl"
    if content is not None:
        path.write_text(content)
    message = refusal(**{flag: path})
    assert cause in message.replace(" line ", ":").partition(str(path))[2]


DAMAGE = {
    "empty": lambda content: b"",
    "cut off": lambda content: content[: len(content) // 2],
    "malformed": lambda content: content[:9] + b"\xff}" + content[11:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_damaged_model_files(refusal, model, name, damage):
    path = model / name
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert str(path) in refusal(model=model)


def test_missing_model_files(refusal, model, tmp_path):
    assert str(tmp_path / "absent") in refusal(model=tmp_path / "absent")
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    assert "pytorch_model.bin" in refusal(model=model)
    (model / "model.safetensors").symlink_to("gone")
    (model / "pytorch_model.bin").unlink()
    assert "model.safetensors" in refusal(model=model)
    (model / "config.json").unlink()
    assert str(model / "config.json") in refusal(model=model)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"model_type": "t5"}, "t5"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_attention_heads": 5}, "num_attention_heads"),
        ({"intermediate_size": 64}, "intermediate.dense.weight"),
        ({"num_hidden_layers": 3}, "layer.2"),
    ],
    ids=str,
)
def test_config_that_does_not_suit(refusal, model, change, cause):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | change))
    assert cause in refusal(model=model)


def test_a_tensor_that_only_one_rank_reads(refusal, model):
    weights = load_file(model / "model.safetensors")
    weights["cls.predictions.bias"] = weights["cls.predictions.bias"].astype("int32")
    save_file(weights, model / "model.safetensors")
    assert "cls.predictions.bias" in refusal(model=model)


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--frobnicate", "unknown flag --frobnicate"),
        ("--optimiser lamb", "did you mean --optimizer?"),
        ("--batch_size 4", "did you mean --batch-size?"),
        ("--learning_rate 1", "did you mean --lr?"),
        ("--top 3", "--top is not a flag of train"),
        ("--lr", "--lr needs a value"),
        ("--lr fast", "--lr takes"),
        ("--lr nan", "--lr takes"),
        ("--lr 1e300", "--lr takes"),
        ("--eps 1e-60", "--eps takes"),
        ("--steps 0", "--steps takes"),
        ("--steps 99999999999999999999", "--steps takes"),
        ("--steps 5 --epochs 2", "--steps and --epochs"),
        ("--betas 0.9", "--betas takes"),
        ("--ema 1", "--ema takes"),
        ("--strategy zero3", "ddp|zero1|zero2|fsdp|hsdp"),
        ("--overwrite=no", "takes no value"),
        ("--seq-len 41", "--seq-len 41"),
        ("--eval-every 5", "--eval-data"),
        ("--freeze bert.embed", "'bert.embed' matches no parameter"),
        ("--freeze bert cls", "no parameter to train"),
        ("--mesh 2x2", "--mesh 2x2 needs 4 ranks"),
        ("--mesh 0x3", "--mesh takes"),
        ("--mesh 3x1 --strategy fsdp", "--mesh 3x1"),
        ("--mesh 1x3 --strategy ddp", "--mesh 1x3"),
        ("-n 100000", "-n 100000"),
        ("--seed 1 stray", "unexpected argument 'stray'"),
    ],
)
def test_flags(refusal, words, cause):
    assert cause in refusal(*words.split())


def test_one_message_under_mpirun(refusal):
    launched = {"launcher": mpirun(2), "ranks": None}
    assert "--frobnicate" in refusal("--frobnicate", **launched)
    assert "absent.txt" in refusal(data="absent.txt", **launched)


def test_other_commands(shardwright, small_bert, refusal):
    assert "--model is missing" in refusal(model=None)
    assert "did you mean 'train'?" in shardwright.error("trian")
    assert "[MASK]" in shardwright.error("predict", "ba be", model=small_bert)
    assert "positions" in shardwright.error("predict", "ba " * 50 + "[MASK]", model=small_bert)
    assert "absent.txt" in shardwright.error("tokenize", "absent.txt", model=small_bert)
    assert "absent.txt" in shardwright.error("eval", model=small_bert, data="absent.txt", ranks=2)
    assert "./absent" in shardwright.error("run", "--", "./absent", ranks=2)


def test_an_earlier_run_is_not_overwritten_unasked(shardwright, small_bert, records_file, tmp_path):
    settings = {"model": small_bert, "data": records_file, "out": tmp_path, "ranks": 2}
    (tmp_path / "notes.txt").write_text("mine")
    shardwright("train", **settings, steps=3, ema=0.5)

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before, digest = contents(), weights_digest(tmp_path)
    assert "--overwrite" in shardwright.error("train", **settings, steps=2)
    shardwright.error("train", **settings | {"data": "absent.txt"}, overwrite=True)
    assert contents() == before

    shardwright("train", **settings | {"model": tmp_path / "model"}, steps=2, overwrite=True)
    assert len(read_metrics(tmp_path)) == 2
    assert weights_digest(tmp_path) != digest
    assert not (tmp_path / "model-ema").exists()
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_out_that_is_a_file(refusal, tmp_path):
    path = models.write_text(tmp_path / "file", 1)
    assert "--out" in refusal(out=path)
    assert "--out" in refusal(out=path / "below")
    assert f"{path} is not a folder" in refusal(out=path / "far/below/", model="absent")
