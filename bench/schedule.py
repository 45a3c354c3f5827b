"""What the engine's schedule sends for large models on many hosts, beside ring collectives.

Nothing is trained: the engine's figures are those of `plan`, and the ring's are textbook ones."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RANKS_PER_HOST = 8
RANK_COUNTS = [64, 512, 4096]
WEIGHT_BYTES, GRADIENT_BYTES = 2, 4
SHAPE_KEYS = ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"]
LLAMAS = {"7 B": ([32, 4096, 11008, 32], 32), "70 B": ([80, 8192, 28672, 64], 8)}
TITLES = [
    *("model", "ranks", "strategy", "GB a link", "with `auto`", "a ring's"),
    *("control messages", "transfers", "a ring's transfers"),
]


def plan(command: Path, model: str, ranks: int, *flags: str) -> dict[str, Any]:
    shape, kv_heads = LLAMAS[model]
    config = {"model_type": "llama", "vocab_size": 32000, "num_key_value_heads": kv_heads}
    with tempfile.TemporaryDirectory() as folder:
        text = json.dumps(config | dict(zip(SHAPE_KEYS, shape, strict=True)))
        Path(folder, "config.json").write_text(text)
        argv = [command, "plan", "--json", "--model", folder, "--precision", "bf16", *flags]
        argv += ["--device", "cpu", "-n", ranks, "--ranks-per-host", RANKS_PER_HOST]
        argv += ["--batch-size", ranks, "--micro-batch-size", 1]
        output = subprocess.run(list(map(str, argv)), check=True, stdout=subprocess.PIPE).stdout
    answer: dict[str, Any] = json.loads(output)
    return answer


def ring(strategy: str, parameters: int, units: int, ranks: int) -> tuple[float, int]:
    """Bytes on a host's link, and a rank's transfers. Each pass gathers, and backward scatters."""
    if strategy == "fsdp":
        size = (2 * WEIGHT_BYTES + GRADIENT_BYTES) * parameters * (ranks - 1) / ranks
        return size, 3 * units * (ranks - 1)
    hosts = ranks // RANKS_PER_HOST
    size = 2 * GRADIENT_BYTES * parameters * (hosts - 1) / hosts
    return size, units * (3 * (RANKS_PER_HOST - 1) + 2 * (hosts - 1))


def rows(command: Path) -> Iterator[list[str]]:
    for model, (shape, _) in LLAMAS.items():
        for ranks in RANK_COUNTS:
            default = plan(command, model, ranks)
            thrifty = plan(command, model, ranks, "--sum-group", "auto")
            for strategy in ["fsdp", "hsdp"]:
                ours, auto = default["strategies"][strategy], thrifty["strategies"][strategy]
                ring_bytes, ring_count = ring(strategy, default["parameters"], shape[0] + 1, ranks)
                sizes = [ours["link_bytes"], auto["link_bytes"], ring_bytes]
                counts = [auto["messages"], auto["transfers"], ring_count]
                figures = [f"{size / 1e9:,.0f}" for size in sizes] + [f"{n:,}" for n in counts]
                yield [model, f"{ranks:,}", strategy, *figures]
