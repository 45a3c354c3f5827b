"""Makes the sample of a new format version: make_sample.py build/shardwright FOLDER

Later releases must open every sample, so never make an existing one again."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

CONFIG = {"model_type": "bert", "vocab_size": 80, "hidden_size": 4, "num_hidden_layers": 1}
CONFIG |= {"num_attention_heads": 1, "intermediate_size": 4, "max_position_embeddings": 4}
SETTINGS = {"model": "model", "data": "data.jsonl", "out": "run", "precision": "fp32"}
SETTINGS |= {"lr": 0.1, "ema": 0.5, "steps": 6, "batch_size": 2, "micro_batch_size": 1}
SAVED_STEP = 2


def main():
    command, folder = Path(sys.argv[1]).absolute(), Path(sys.argv[2])
    (folder / "model").mkdir(parents=True)

    def write(name, *values):
        (folder / name).write_text("".join(json.dumps(value) + "\n" for value in values))

    def run(words):
        subprocess.run([command, *words.split()], cwd=folder, check=True)

    write("model/config.json", CONFIG)
    write("settings.json", SETTINGS)
    ids = [[first, first + 1, first + 70] for first in range(1, 6)]
    write("data.jsonl", *({"input_ids": each, "labels": each[::-1]} for each in ids))
    run(f"train --config settings.json -n 2 --out whole --save-every {SAVED_STEP} --keep 0")
    saved = f"checkpoints/step-{SAVED_STEP:06}"
    run(f"export whole/{saved} --out whole/exported")

    weights = (folder / "whole/exported/model.safetensors").read_bytes()
    steps = map(json.loads, (folder / "whole/metrics.jsonl").read_text().splitlines())
    losses = {step["step"]: step["loss"] for step in steps if step["step"] > SAVED_STEP}
    digest = hashlib.sha256(weights).hexdigest()
    write("expected.json", {"exported_sha256": digest, "losses": losses})
    shutil.copytree(folder / "whole" / saved, folder / "run" / saved)
    shutil.rmtree(folder / "whole")


if __name__ == "__main__":
    main()
