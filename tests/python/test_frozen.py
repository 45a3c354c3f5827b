"""--freeze drops the fp32 copy of what the files hold in the compute type, losing nothing."""

import functools
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.command import weights_digest

FROZEN = ["bert.embeddings", "*.attention"]
RECIPE = {"precision": "bf16", "steps": 4, "batch_size": 8, "micro_batch_size": 2, "threads": 1}


def is_frozen(name):
    return name.startswith("bert.embeddings.") or ".attention." in name


@pytest.fixture(scope="module")
def folders(small_bert, tmp_path_factory):
    """The same values, stored in bf16 and in fp32."""
    result = {}
    for dtype in [torch.bfloat16, torch.float32]:
        folder = shutil.copytree(small_bert, tmp_path_factory.mktemp("stored") / "model")
        weights = load_file(small_bert / "model.safetensors")
        rounded = {name: value.bfloat16().to(dtype) for name, value in weights.items()}
        save_file(rounded, folder / "model.safetensors", {"format": "pt"})
        result[dtype] = folder
    return result


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_plan_counts_no_master(shardwright, folders, device):
    def weight_bytes(dtype, **settings):
        settings = {"freeze": FROZEN, "precision": "bf16", "device": device} | settings
        plan = shardwright.json("plan", "--json", model=folders[dtype], **settings)
        return plan["strategies"]["fsdp"]["weight_bytes"]

    weights = load_file(folders[torch.float32] / "model.safetensors")
    sizes = [value.numel() for name, value in weights.items() if is_frozen(name)]
    stored = sum(size + (-size % 256 if device == "cuda" else 0) for size in sizes)
    full = weight_bytes(torch.float32)
    assert full - weight_bytes(torch.bfloat16) == 4 * stored
    assert weight_bytes(torch.bfloat16, ema=0.9) == weight_bytes(torch.bfloat16)
    assert weight_bytes(torch.bfloat16, precision="fp16") == full


def test_the_model_is_that_of_a_run_with_masters(shardwright, folders, records_file, tmp_path):
    settings = {"data": records_file, "freeze": FROZEN, "ema": 0.9, "optimizer": "lamb"}
    train = functools.partial(shardwright, "train", **settings, **RECIPE)
    train(model=folders[torch.float32], out=tmp_path / "with")
    for layout in [{"mesh": "2x2", "stop_after": 2}, {"ranks": 3, "strategy": "ddp"}]:
        train(model=folders[torch.bfloat16], out=tmp_path / "without", resume=True, **layout)
    assert weights_digest(tmp_path / "without") == weights_digest(tmp_path / "with")

    start = load_file(folders[torch.float32] / "model.safetensors")
    expected = load_file(tmp_path / "with/model-ema/model.safetensors")
    for name, average in load_file(tmp_path / "without/model-ema/model.safetensors").items():
        assert torch.equal(average, (start if is_frozen(name) else expected)[name]), name


def test_what_was_trained_before_is_not_rounded(shardwright, folders, records_file, tmp_path):
    train = functools.partial(shardwright, "train", data=records_file, ema=0.9, **RECIPE)
    for number, folder in enumerate(folders.values()):
        out = tmp_path / str(number)
        train(model=folder, out=out, stop_after=2, freeze=FROZEN[0])
        train(model=folder, out=out, freeze=FROZEN, resume=True, allow_changes=True, ranks=2)
    assert weights_digest(tmp_path / "0") == weights_digest(tmp_path / "1")
