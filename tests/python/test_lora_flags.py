"""How LoRA's flags meet the summary, a resume and the run's folder."""

import json
import shutil

import pytest
from safetensors.numpy import load_file

from support.command import read_metrics, weights_digest

ADAPTER = "adapter_model.safetensors"


@pytest.fixture
def run(small_bert, text_file, tmp_path):
    sizes = {"steps": 4, "batch_size": 2, "threads": 1}
    return {"model": small_bert, "data": text_file, "out": tmp_path / "run", **sizes}


@pytest.mark.parametrize("flag", ["lora_alpha", "lora_dropout", "lora_targets"])
def test_they_need_a_rank(shardwright, run, flag):
    message = f"--{flag.replace('_', '-')} needs --lora-rank"
    assert message in shardwright.error("train", **run, **{flag: 0.5})
    assert message in shardwright.error("plan", model=run["model"], **{flag: 0.5})
    assert not run["out"].exists()


def test_a_resume_notices_other_values(shardwright, run):
    run |= {"lora_rank": 2, "lora_targets": ["query", "value"], "resume": True}
    shardwright("train", **run, stop_after=1)
    for flags, difference in [
        ({"lora_rank": 3}, "--lora-rank was 2 and is now 3"),
        ({"lora_alpha": 5}, "--lora-alpha was 4.0 and is now 5.0"),
        ({"lora_dropout": 0.1}, "--lora-dropout was 0.0 and is now 0.1"),
        ({"lora_targets": ["query", "key"]}, "--lora-targets was 4 tensors"),
        ({"eval_fraction": 0.2}, "--eval-fraction was none and is now 0.2"),
    ]:
        assert difference in shardwright.error("train", **run | flags)
    log = shardwright("train", **run | {"lora_alpha": 4, "lora_targets": ["value", "query"]}).stderr
    trained = sum(tensor.size for tensor in load_file(run["out"] / "adapter" / ADAPTER).values())
    assert f"rank 2, alpha 4, dropout 0, on 4 layers; {trained:,} parameters trained" in log


def test_each_model_has_its_adapter(shardwright, run, tmp_path):
    out = run["out"]
    lora = {"lora_rank": 2, "lr": 0.05, "ema": 0.5, "eval_fraction": 0.2, "keep_best": True}
    shardwright("train", **run, **lora, ranks=2, save_every=1, keep=0)
    best = min(read_metrics(out, "eval"), key=lambda line: line["loss"])["step"]
    assert json.loads((out / "adapter-best/best.json").read_text())["step"] == best
    for kind, step in [("", 4), ("-ema", 4), ("-best", best)]:
        export = tmp_path / f"export{kind}"
        shardwright("export", out / f"checkpoints/step-{step:06}", out=export, ema=kind == "-ema")
        assert weights_digest(out, f"model{kind}") == weights_digest(export, "")
        ours, exported = out / f"adapter{kind}" / ADAPTER, export / "adapter" / ADAPTER
        assert ours.read_bytes() == exported.read_bytes()

    shardwright("train", **run, overwrite=True, stop_after=1)
    assert not list(out.glob("adapter*"))
    shutil.copytree(export / "adapter", out / "adapter")
    shardwright("train", **run, resume=True)
    assert (out / "adapter" / ADAPTER).exists(), "a run without LoRA did not write it"
