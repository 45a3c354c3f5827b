"""The presets learn real data, with no download."""

import subprocess
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from support import reference
from support.command import ROOT, read_metrics

FASHION = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_mlp_reaches_87_percent_on_fashion_mnist(shardwright, tmp_path):
    data = FASHION / "train-images-idx3-ubyte.gz"
    result = shardwright("train", model="mlp", data=data, out=tmp_path, ranks=2)
    assert "101,770 parameters" in result.stderr
    test_set = FASHION / "t10k-images-idx3-ubyte.gz"
    figures = shardwright.json("eval", model=tmp_path / "model", data=test_set)
    assert figures["samples"] == 10000
    assert figures["accuracy"] >= 0.87


@pytest.mark.skipif(not FORTUNES.exists(), reason="needs Debian's fortunes")
def test_a_short_demo_gives_a_model_that_transformers_loads(shardwright, tmp_path):
    (tmp_path / "shardwright").symlink_to(shardwright.path)
    argv = [ROOT / "scripts/demo.sh", tmp_path, "--steps", "30"]
    shown = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout
    run = tmp_path / "demo/run"
    before, after = (each["loss"] for each in read_metrics(run, "eval"))
    assert after < before - 1
    assert f"Held-out loss: {before:.2f} before training, {after:.2f} after." in shown

    text = "Unheard-of wisdom, isn't it?"
    ids = AutoTokenizer.from_pretrained(run / "model")(text)["input_ids"]
    assert shardwright.json("tokenize", model=run / "model", stdin=text) == ids
    assert max(ids) < reference.load_model(run / "model").config.vocab_size
