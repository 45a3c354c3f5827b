"""The models and batches of the benchmarks."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

NO_LABEL = -100
MASKED_SHARE = 0.15


@dataclass(frozen=True)
class Workload:
    hub_name: str
    samples: int  # a rank and step, in one forward pass
    length: int
    tiny_config: dict[str, Any]  # a stand-in without weights, for checking the scripts


TINY = {"vocab_size": 512, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 32}
WORKLOADS = {
    "bert": Workload(
        "google-bert/bert-base-uncased",
        8,
        128,
        {"model_type": "bert", "intermediate_size": 64, "max_position_embeddings": 128, **TINY},
    ),
    "gpt2": Workload(
        "openai-community/gpt2",
        4,
        256,
        {"model_type": "gpt2", "vocab_size": 512, "n_layer": 2, "n_head": 2, "n_embd": 32},
    ),
    "smollm2": Workload(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        4,
        256,
        {"model_type": "llama", "intermediate_size": 64, "max_position_embeddings": 256, **TINY},
    ),
}


@dataclass(frozen=True)
class Job:
    """A workload whose model is on disk."""

    folder: Path
    config: dict[str, Any]
    samples: int
    length: int
    data: Path

    @property
    def is_masked(self) -> bool:
        return bool(self.config["model_type"] == "bert")

    @property
    def labels_per_sample(self) -> int:
        return round(MASKED_SHARE * self.length) if self.is_masked else self.length - 1


def prepare(name: str, tiny: bool, scratch: Path, sample_count: int) -> Job:
    workload = WORKLOADS[name]
    if tiny:
        folder = scratch / name
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(workload.tiny_config))
    else:
        files = ["config.json", "model.safetensors"]
        folder = Path(snapshot_download(workload.hub_name, allow_patterns=files))
    config = json.loads((folder / "config.json").read_text())
    job = Job(folder, config, workload.samples, workload.length, scratch / f"{name}.jsonl")
    write_samples(job, sample_count, job.labels_per_sample if job.is_masked else job.length)
    return job


def with_all_labels(job: Job, sample_count: int) -> Job:
    labelled = replace(job, data=job.data.with_suffix(".labelled.jsonl"))
    write_samples(labelled, sample_count, job.length)
    return labelled


def write_samples(job: Job, sample_count: int, label_count: int) -> None:
    rng = random.Random(0)
    with job.data.open("w") as file:
        for _ in range(sample_count):
            ids = [rng.randrange(5, job.config["vocab_size"]) for _ in range(job.length)]
            picked = set(rng.sample(range(job.length), label_count))
            labels = [token if i in picked else NO_LABEL for i, token in enumerate(ids)]
            print(json.dumps({"input_ids": ids, "labels": labels}), file=file)


def product_flops(job: Job) -> float:
    """Of one rank's step: the output head at labelled positions only, and half of the attention
    products where they are causal. Backward counts as two forwards."""
    config = job.config
    if config["model_type"] == "gpt2":
        width, layers = config["n_embd"], config["n_layer"]
        block = 4 * width * width + 2 * width * (config.get("n_inner") or 4 * width)
    else:
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        shared = config.get("num_key_value_heads", config["num_attention_heads"])
        key_width = width * shared // config["num_attention_heads"]
        wide_matrices = 2 if job.is_masked else 3
        block = 2 * width * (width + key_width)
        block += wide_matrices * width * config["intermediate_size"]
    attention = job.length * width * (2 if job.is_masked else 1)
    head = width * config["vocab_size"] + (width * width if job.is_masked else 0)
    per_sample = job.length * layers * (block + attention) + job.labels_per_sample * head
    return float(6 * job.samples * per_sample)
