"""--save-dtype rounds as PyTorch does, in `train` and in `export`."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.models import read_files

RECIPE = {"precision": "fp32", "steps": 2, "batch_size": 6, "micro_batch_size": 2, "threads": 1}


@pytest.fixture(scope="module")
def base(small_bert, tmp_path_factory):
    """Has a pooler to carry over, with values that lie midway between those of either type."""
    folder = shutil.copytree(small_bert, tmp_path_factory.mktemp("base") / "model")
    bias = torch.cat([1 + torch.arange(18) * 2.0**-8, 1 + torch.arange(18) * 2.0**-11])
    weights = load_file(folder / "model.safetensors") | {"bert.pooler.dense.bias": bias}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(("flag", "name"), [("bf16", "bfloat16"), ("fp16", "float16")])
def test_every_model_is_rounded(shardwright, base, records_file, tmp_path, flag, name):
    for ranks in [1, 3]:
        settings = {"data": records_file, "ema": 0.5, "save_dtype": flag, "ranks": ranks}
        shardwright("train", model=base, out=tmp_path / str(ranks), **settings, **RECIPE)
    for model in ["model", "model-ema"]:
        whole, rounded = tmp_path / f"whole-{model}", tmp_path / f"rounded-{model}"
        shardwright("export", tmp_path / "1", out=whole, ema="ema" in model)
        shardwright("export", tmp_path / "1", out=rounded, ema="ema" in model, save_dtype=flag)
        assert read_files(rounded) == read_files(tmp_path / "1" / model)
        assert read_files(rounded) == read_files(tmp_path / "3" / model)
        weights = load_file(whole / "model.safetensors")
        assert "bert.pooler.dense.bias" in weights
        expected = {key: value.to(getattr(torch, name)) for key, value in weights.items()}
        found = load_file(rounded / "model.safetensors")
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
        config = json.loads((rounded / "config.json").read_text())
        assert config["dtype"] == config["torch_dtype"] == name


def test_an_overflow_is_refused_and_loses_nothing(shardwright, base, records_file, tmp_path):
    folder, out = shutil.copytree(base, tmp_path / "large"), tmp_path / "run"
    weights = load_file(folder / "model.safetensors")
    weights["bert.pooler.dense.bias"][3] = 65520
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    settings = {"model": folder, "data": records_file, "out": out, "ranks": 2} | RECIPE
    for message in [
        shardwright.error("train", save_dtype="fp16", **settings),
        shardwright.error("export", out, out=out / "model", save_dtype="fp16"),
    ]:
        assert "bert.pooler.dense.bias holds 65520" in message and "--save-dtype bf16" in message
    assert not list(out.glob("model*"))
    shardwright("train", save_dtype="bf16", resume=True, **settings)
    assert load_file(out / "model/model.safetensors")["bert.pooler.dense.bias"][3] == 65536
