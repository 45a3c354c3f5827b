"""The models and batches of the benchmarks."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

NO_LABEL = -100
MASKED_SHARE = 0.15
MICRO_BATCH_COUNT = 192  # which most rank counts divide, so that no batch is short


@dataclass(frozen=True)
class Workload:
    title: str
    hub_name: str | None  # None for random weights
    samples: int  # a rank and step, in one forward pass
    length: int
    config: dict[str, Any]  # for random weights, and the start of a stand-in's


WORKLOADS = {
    "bert": Workload("BERT-base", "google-bert/bert-base-uncased", 8, 128, {"model_type": "bert"}),
    "gpt2": Workload("GPT-2", "openai-community/gpt2", 4, 256, {"model_type": "gpt2"}),
    "smollm2": Workload(
        "SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 256, {"model_type": "llama"}
    ),
}
TINY_GPT2 = {"vocab_size": 512, "n_layer": 2, "n_head": 2, "n_embd": 32}
TINY = {"vocab_size": 512, "num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 64}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 2}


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


def prepare(workload: Workload, tiny: bool, scratch: Path) -> Job:
    if workload.hub_name and not tiny:
        hf_hub_download(workload.hub_name, "model.safetensors")
        folder = Path(hf_hub_download(workload.hub_name, "config.json")).parent
    else:
        folder = scratch / "model"
        folder.mkdir(exist_ok=True)
        sizes = TINY_GPT2 if workload.config["model_type"] == "gpt2" else TINY
        (folder / "config.json").write_text(json.dumps(workload.config | (sizes if tiny else {})))
    config = json.loads((folder / "config.json").read_text())
    job = Job(folder, config, workload.samples, workload.length, scratch / "usual.jsonl")
    return with_samples(job, "usual", [job.length], MASKED_SHARE if job.is_masked else 1)


def with_all_labels(job: Job) -> Job:
    return with_samples(job, "labelled", [job.length], 1)


def with_unequal_lengths(job: Job) -> Job:
    """Padded to the longest, every eight samples would be half padding."""
    lengths = [job.length * sixteenths // 16 for sixteenths in [16, 2, 12, 4, 10, 6, 9, 5]]
    return with_samples(job, "unequal", lengths, MASKED_SHARE)


def with_samples(job: Job, name: str, lengths: list[int], labelled_share: float) -> Job:
    rng = random.Random(0)
    path = job.data.with_stem(name)
    with path.open("w") as file:
        for index in range(MICRO_BATCH_COUNT * job.samples):
            length = lengths[index % len(lengths)]
            ids = [rng.randrange(5, job.config["vocab_size"]) for _ in range(length)]
            picked = set(rng.sample(range(length), round(labelled_share * length)))
            labels = [token if i in picked else NO_LABEL for i, token in enumerate(ids)]
            print(json.dumps({"input_ids": ids, "labels": labels}), file=file)
    return replace(job, data=path)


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
