"""Whether --precision int8 and --optimizer-state bf16 learn as well as fp32: the held-out loss of
four works, over three seeds. Fails if a mean is more than 1% above fp32's.

All 36 runs take about half an hour of one core. Runs whose figures are saved are not repeated, so
the benchmark can be stopped, or run in parts:

    make bench-quality BENCH_FLAGS="--works llama --variants fp32 int8 --seeds 1"
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import ByteLevelBPETokenizer

from bench import harness, tables
from bench.workloads import WORKLOADS

TOLERANCE = 0.01
VARIANTS = {
    "fp32": "--precision fp32 --eval-at-start",
    "int8": "--precision int8",
    "bf16-state": "--precision fp32 --optimizer-state bf16",
}
SMALL_LLAMA = {"model_type": "llama", "vocab_size": 4096, "eos_token_id": 0, "bos_token_id": 0}
SMALL_LLAMA |= {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 384}
SMALL_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}
TITLES = ["work", "variant", "seeds", "before", "held-out loss", "against fp32", "seed by seed"]


def small_llama(scratch: Path) -> str:
    """A folder without weights, whose tokenizer is learned from the training text."""
    folder = scratch / "llama"
    if not folder.exists():
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(SMALL_LLAMA))
        tokenizer = ByteLevelBPETokenizer()
        text, size = str(scratch / "train.txt"), SMALL_LLAMA["vocab_size"]
        tokenizer.train(text, vocab_size=size, special_tokens=["</s>"], show_progress=False)
        tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def pretrained(name: str) -> Callable[[Path], str]:
    def download(_: Path) -> str:
        """File by file, since a mirror may not list a repository."""
        files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        paths = [hf_hub_download(str(WORKLOADS[name].hub_name), file) for file in files]
        return str(Path(paths[0]).parent)

    return download


@dataclass(frozen=True)
class Work:
    title: str
    model: Callable[[Path], str]  # given the scratch folder
    flags: str
    held_out_stride: int = 1  # evaluating a large model on every saying would outlast its training


FINE_TUNING = "--seq-len 64 --warmup-steps 2"
WORKS = {
    "demo": Work(
        "`make demo`",
        lambda _: "bert-tiny",
        "--optimizer muon --seq-len 16 --batch-size 128 --micro-batch-size 64 --dropout 0",
    ),
    "bert": Work(
        "fine-tuning BERT-base",
        pretrained("bert"),
        f"{FINE_TUNING} --lr 3e-5 --steps 12 --batch-size 12 --micro-batch-size 12",
        held_out_stride=4,
    ),
    "smollm2": Work(
        "fine-tuning SmolLM2-135M",
        pretrained("smollm2"),
        f"{FINE_TUNING} --lr 2e-4 --steps 12 --batch-size 4",
        held_out_stride=10,
    ),
    "llama": Work(
        "a small Llama from scratch",
        small_llama,
        "--seq-len 64 --warmup-steps 20 --lr 5e-3 --steps 400 --batch-size 16 "
        "--micro-batch-size 16 --from-scratch",
    ),
}


def parse_arguments() -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    parser.set_defaults(ranks=1)
    add = parser.add_argument
    add("--works", nargs="+", choices=list(WORKS), default=list(WORKS), help="default: all")
    add("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="default: 1 2 3")
    add("--threads", type=harness.positive, default=1, help="a rank; they change no bit")
    add("--again", action="store_true", help="also repeat the runs whose figures are saved")
    return parser.parse_args()


def held_out_losses(
    args: argparse.Namespace, work: Work, flags: list[str], scratch: Path
) -> list[float]:
    sayings = (scratch / "held-out.txt").read_text().splitlines(keepends=True)
    held_out, out = scratch / "some-held-out.txt", scratch / "run"
    held_out.write_text("".join(sayings[:: 50 if args.tiny else work.held_out_stride]))
    model = small_llama if args.tiny else work.model
    argv = [
        *(args.shardwright, "train", "--model", model(scratch), "--device", "cpu", *flags),
        *("-n", args.ranks, "--threads", args.threads, "--cache-dir", scratch / "cache"),
        *("--data", scratch / "train.txt", "--eval-data", held_out),
        *("--out", out, "--overwrite", "--no-checkpoints", "--save-dtype", "bf16"),
        *(["--from-scratch", "--steps", "2", "--warmup-steps", "0"] if args.tiny else []),
    ]
    run = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(f"a run failed:\n{run.stderr}")
    events = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [event["loss"] for event in events if event["event"] == "eval"]


def summarise(figures: dict[str, Any]) -> tuple[str, float]:
    """The table, and its worst ratio. A variant is held against fp32 on the seeds that both ran."""
    rows, worst = [], 1.0
    for (name, work), variant in product(WORKS.items(), VARIANTS):
        pairs = [
            (run["losses"], figures[twin]["losses"])
            for key, run in figures.items()
            if key.startswith(f"{name} {variant} ")
            and (twin := f"{name} fp32 {key.split()[-1]}") in figures
        ]
        if not pairs:
            continue
        losses = [own[-1] for own, _ in pairs]
        loss = f"{mean(losses):.3f} ({min(losses):.3f} to {max(losses):.3f})"
        if variant == "fp32":
            before = f"{mean(own[0] for own, _ in pairs):.3f}"
            rows.append([work.title, variant, str(len(pairs)), before, loss, "", ""])
            continue
        ratio = mean(losses) / mean(plain[-1] for _, plain in pairs)
        each = ", ".join(f"{own[-1] / plain[-1] - 1:+.2%}" for own, plain in pairs)
        rows.append(["", variant, str(len(pairs)), "", loss, f"{ratio:.4f}×", each])
        worst = max(worst, ratio)
    return tables.table(TITLES, rows), worst


def main() -> None:
    args = parse_arguments()
    figures = harness.load(args, "quality")["figures"]
    with harness.scratch_folder() as scratch:
        subprocess.run([Path(__file__).parents[1] / "scripts/fortunes.sh", scratch], check=True)
        for seed, name, variant in product(args.seeds, args.works, args.variants):
            key = f"{name} {variant} {seed}"
            flags = f"{WORKS[name].flags} {VARIANTS[variant]} --seed {seed}"
            if not args.again and figures.get(key, {}).get("flags") == flags:
                continue
            losses = held_out_losses(args, WORKS[name], flags.split(), scratch)
            harness.say(f"{name}, {variant}, seed {seed}: {losses[-1]:.4f}")
            run = {"flags": flags, "losses": losses}
            figures = harness.save(args, "quality", key, run)["figures"]
    table, worst = summarise(figures)
    print(table)
    if worst > 1 + TOLERANCE:
        sys.exit(f"a held-out loss is {worst - 1:.2%} above fp32's")


if __name__ == "__main__":
    main()
