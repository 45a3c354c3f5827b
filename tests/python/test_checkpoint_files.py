"""`inspect`, `export`, and the format as other programs and later releases see it."""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.command import ROOT, read_metrics, weights_digest
from support.saved import flip_a_bit, snapshot

FORMATS = sorted((ROOT / "tests/checkpoints").glob("format-*"))


@pytest.fixture(scope="module")
def run(shardwright, small_bert, text_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    settings = {"model": small_bert, "data": text_file, "lr": 0.01, "ema": 0.5, "threads": 1}
    shardwright("train", **settings, out=out, mesh="2x2", steps=4, save_every=2)
    return out


@pytest.fixture
def checkpoint(run, tmp_path):
    return shutil.copytree(run / "checkpoints/step-000004", tmp_path / "checkpoint")


@pytest.fixture(scope="module")
def read_tensor():
    """The function that the page on the format shows."""
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.S)
    names = {}
    exec(code, names)
    return names["read_tensor"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name, ema", [("model", False), ("model-ema", True)])
def test_export_gives_the_runs_own_model(shardwright, run, checkpoint, tmp_path, name, ema):
    shardwright("export", checkpoint, out=f"{tmp_path}/new/model/", ema=ema)
    assert contents(tmp_path / "new/model") == contents(run / name)
    assert weights_digest(run) != weights_digest(run, "model-ema")


def test_an_export_from_the_middle_loads_in_transformers(shardwright, run, tmp_path):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    shardwright("export", run / "checkpoints/step-000002", out=tmp_path)
    _, report = AutoModelForMaskedLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert AutoTokenizer.from_pretrained(tmp_path).mask_token == "[MASK]"
    assert weights_digest(tmp_path, ".") != weights_digest(run)


def test_export_loses_nothing(shardwright, run, checkpoint, tmp_path):
    out = tmp_path / "model"
    shardwright("export", checkpoint, out=out)
    assert "--overwrite" in shardwright.error("export", checkpoint, out=out)
    shardwright("export", checkpoint, out=out, overwrite=True, ema=True)
    assert contents(out) == contents(run / "model-ema")

    flip_a_bit(checkpoint / "shard-00002-of-00004.safetensors")
    before = snapshot(tmp_path)
    assert "is damaged" in shardwright.error("export", checkpoint, out=out, overwrite=True)
    for folder in [checkpoint, tmp_path]:
        assert "no part of" in shardwright.error("export", run, out=folder, overwrite=True)
    assert snapshot(tmp_path) == before


def test_inspect(shardwright, run, small_bert):
    size = sum(tensor.nbytes for tensor in load_file(small_bert / "model.safetensors").values())
    for path in [run, run / "checkpoints", run / "checkpoints/step-000004"]:
        found = shardwright.json("inspect", path, json=True)
        assert found["path"] == str(run / "checkpoints/step-000004")
    assert (found["format_version"], found["ranks"], found["state"]["step"]) == (1, 4, 4)
    parts = ["model", "optimizer.exp_avg", "optimizer.exp_avg_sq", "ema"]
    assert {name: part["bytes"] for name, part in found["parts"].items()} == dict.fromkeys(
        parts, size
    )
    text = shardwright("inspect", run).stdout
    assert "saved by 4 ranks" in text and re.search(r"--lr +0.01\n", text)


def edit_version(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))


@pytest.mark.parametrize(
    "name, damage, cause",
    [
        ("shard-00003-of-00004.safetensors", flip_a_bit, "is damaged"),
        ("config.json", flip_a_bit, "is damaged"),
        ("shard-00001-of-00004.safetensors", lambda path: path.write_text("x"), "is cut off"),
        ("shard-00000-of-00004.safetensors", lambda path: path.unlink(), "is missing"),
        ("manifest.json", lambda path: path.unlink(), "is missing"),
        ("manifest.json", edit_version, "has format version 2"),
    ],
)
def test_damage_is_refused_by_name(shardwright, checkpoint, tmp_path, name, damage, cause):
    damage(checkpoint / name)
    expected = f"{checkpoint / name} {cause}"
    assert expected in shardwright.error("inspect", checkpoint)
    assert expected in shardwright.error("export", checkpoint, out=tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]


def test_wrong_paths(shardwright, run, tmp_path):
    assert "no checkpoint at" in shardwright.error("inspect", tmp_path / "absent")
    assert "is a file" in shardwright.error("inspect", run / "metrics.jsonl")
    assert "manifest.json is missing" in shardwright.error("inspect", run / "model")
    assert "--out is missing" in shardwright.error("export", run)


def test_the_safetensors_library_is_enough_to_read_one(run, checkpoint, read_tensor):
    for part, folder in [("model", "model"), ("ema", "model-ema")]:
        for name, tensor in load_file(run / folder / "model.safetensors").items():
            np.testing.assert_array_equal(read_tensor(checkpoint, part, name), tensor, strict=True)


def test_every_format_version_has_a_sample(shardwright, run):
    newest = shardwright.json("inspect", run, json=True)["format_version"]
    assert {path.name for path in FORMATS} == {f"format-{n}" for n in range(1, newest + 1)}


@pytest.mark.parametrize("sample", FORMATS, ids=lambda path: path.name)
def test_an_old_checkpoint_still_resumes(shardwright, sample, tmp_path):
    """Its expected.json has the figures of the run that wrote it, which went on unbroken."""
    folder = shutil.copytree(sample, tmp_path / "sample")
    expected = json.loads((folder / "expected.json").read_text())
    shardwright("export", "run", out="exported", cwd=folder)
    assert weights_digest(folder, "exported") == expected["exported_sha256"]
    shardwright("train", config="settings.json", resume=True, ranks=3, cwd=folder)
    losses = {str(step["step"]): step["loss"] for step in read_metrics(folder / "run")}
    assert losses == pytest.approx(expected["losses"], rel=1e-5)


def test_replicas_read_a_checkpoint_once(shardwright, traced, small_bert, text_file, tmp_path):
    settings = {"model": small_bert, "data": text_file, "steps": 2, "threads": 1}
    settings |= {"ranks": 3, "strategy": "ddp"}
    shardwright("train", **settings, out=tmp_path / "unbroken")
    shardwright("train", **settings, out=tmp_path / "run", stop_after=1)
    calls = traced("pread64,preadv2", "train", **settings, out=tmp_path / "run", resume=True)
    assert weights_digest(tmp_path / "run") == weights_digest(tmp_path / "unbroken")
    # A file is one block here. Its rank verifies it, or another; and its rank loads it.
    readers = [set(re.findall(r"step-000001/(shard-\d+)", text)) for text in calls]
    assert 3 <= sum(map(len, readers)) <= 6
    assert sum("step-000001/manifest.json" in text for text in calls) == 1
