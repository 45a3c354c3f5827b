"""Real models: docs/fine-tuning.md as it is written, and BERT beside transformers' own training."""

import csv
import json
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from support import models
from support.command import ROOT, read_metrics
from support.soak import only_in_soak

TIMEOUT_S = 1800
pytestmark = [
    pytest.mark.hub,
    only_in_soak,
    pytest.mark.skipif(not Path("/usr/share/games/fortunes").exists(), reason="needs fortunes"),
]


def test_the_walk_through(shardwright, tmp_path):
    models.hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    page = (ROOT / "docs/fine-tuning.md").read_text()
    prepare, train, chat, classify, label = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/shardwright").symlink_to(shardwright.path)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    out = tmp_path / "build/sayings/chat"

    def shell(script):
        argv = ["sh", "-ec", script]
        return subprocess.check_output(argv, cwd=tmp_path, timeout=TIMEOUT_S, text=True)

    shell(prepare)
    argv = ["sh", "-c", f"exec {train}"]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        assert any(line.startswith(b"step 1/") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 130
    assert 1 <= len(read_metrics(out)) < 16

    shell(train.replace("-n 2", "-n 1 --resume"))
    assert [step["step"] for step in read_metrics(out)] == list(range(1, 17))
    before, _, after = (each["perplexity"] for each in read_metrics(out, "eval"))
    assert after < 0.8 * before
    assert all((out / name).is_dir() for name in ["adapter", "model-best", "adapter-best"])
    assert shell(chat).strip()

    shell(classify)
    assert read_metrics(tmp_path / "build/sayings/topics", "eval")[-1]["accuracy"] > 0.6
    assert shell(label) == "food\n"
    shutil.rmtree(tmp_path / "build")  # gigabytes, and pytest keeps the folders of three sessions


def train_as_run_glue(name, rows, held_out, out):
    """Gives the accuracy on `held_out`."""
    names = sorted({label for _, label in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    train, test = (
        [{**tokenizer(text), "label": names.index(label)} for text, label in part]
        for part in (rows, held_out)
    )
    transformers.set_seed(0)
    kind = transformers.AutoModelForSequenceClassification
    arguments = transformers.TrainingArguments(
        out,
        use_cpu=True,
        num_train_epochs=3,
        per_device_train_batch_size=16,
        save_strategy="no",
        report_to="none",
    )
    model = kind.from_pretrained(name, num_labels=len(names))
    trainer = transformers.Trainer(
        model, arguments, train_dataset=train, processing_class=tokenizer
    )
    trainer.train()
    result = trainer.predict(test)
    return (result.predictions.argmax(-1) == result.label_ids).mean()


def test_bert_scores_as_it_does_in_transformers(shardwright, tmp_path):
    name = "google-bert/bert-base-uncased"
    models.hub_folder(name)
    subprocess.run([sys.executable, ROOT / "scripts/fortune_records.py", tmp_path], check=True)
    with (tmp_path / "topics.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    random.Random(0).shuffle(rows)
    parts = {"data": rows[200:], "eval_data": rows[:200]}
    for flag, part in parts.items():
        with (tmp_path / f"{flag}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *part])

    settings = {flag: tmp_path / f"{flag}.csv" for flag in parts}
    settings |= {"lr": 5e-5, "weight_decay": 0, "epochs": 3, "batch_size": 16, "precision": "fp32"}
    out = tmp_path / "run"
    argv = shardwright.argv("train", model=name, task="classification", out=out, **settings)
    subprocess.run([*argv, "--no-checkpoints"], check=True, timeout=TIMEOUT_S)
    ours = read_metrics(out, "eval")[-1]["accuracy"]
    theirs = train_as_run_glue(name, *parts.values(), tmp_path / "peer")
    print(json.dumps({"shardwright": ours, "transformers": theirs}))
    # Heads, order and dropout are drawn differently. This is two standard errors of 200 samples.
    assert ours == pytest.approx(theirs, abs=0.06)

    pipeline = transformers.pipeline("text-classification", str(out / "model"), dtype=torch.float32)
    texts, labels = zip(*parts["eval_data"], strict=True)
    found = [each["label"] for each in pipeline(list(texts))]
    assert sum(a == b for a, b in zip(found, labels, strict=True)) == round(200 * ours)
    for text, label in zip(texts[:5], found, strict=False):
        assert shardwright("predict", "--", text, model=out / "model").stdout == f"{label}\n"
    shutil.rmtree(out)
