"""Tokenizing speed beside the `tokenizers` library on the same threads, and the memory of a run on
a small and a large corpus. Fails if the ids differ or the library is faster. The default sizes need
2.5 GB of disk."""

import contextlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from huggingface_hub import hf_hub_download

from bench import harness, tables, workloads
from bench.measure import family

MB = 10**6
ROUNDS = 3
SPEED_TITLES = ["tokenizer", "text", "threads", "shardwright MB/s", "tokenizers MB/s", "ratio"]
MEMORY_TITLES = ["corpus MB", "run", "seconds", "peak resident MB", "cache MB"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Accented Latin, Greek, Cyrillic, Arabic, Devanagari, kana, ideographs, Hangul and emoji.
SCRIPTS = [(0xC0, 0x17F), (0x391, 0x3A1), (0x410, 0x44F), (0x621, 0x64A), (0x905, 0x94D)]
SCRIPTS += [(0x3041, 0x3096), (0x4E00, 0x5FFF), (0xAC00, 0xAFFF), (0x1F600, 0x1F64F)]


def english_lines(scratch: Path) -> Iterator[str]:
    subprocess.run([Path(__file__).parents[1] / "scripts/fortunes.sh", scratch], check=True)
    lines = (scratch / "train.txt").read_text().splitlines()
    while True:
        yield from lines


def unicode_lines() -> Iterator[str]:
    rng = random.Random(0)
    words = [
        "".join(chr(rng.randint(*script)) for _ in range(rng.randint(1, 6)))
        for script in SCRIPTS
        for _ in range(5000)
    ]
    while True:
        yield " ".join(rng.choices(words, k=20)) + f", {rng.randrange(10**6)}."


def write_corpus(path: Path, lines: Iterator[str], size_mb: float) -> Path:
    with path.open("wb") as file:
        size = 0
        while size < size_mb * MB:
            size += file.write(next(lines).encode() + b"\n")
    return path


def tokenizer_specs() -> dict[str, Any]:
    specs = {
        each.title: json.loads(Path(hf_hub_download(each.hub_name, "tokenizer.json")).read_text())
        for each in workloads.WORKLOADS.values()
        if each.hub_name
    }
    # Llama 3's own file is gated, so its stages get GPT-2's vocabulary.
    gpt2 = specs["GPT-2"]
    split = {"type": "Split", "pattern": {"Regex": LLAMA3_PATTERN}}
    split |= {"behavior": "Isolated"}
    stages = [{**split, "invert": False}, gpt2["pre_tokenizer"] | {"use_regex": False}]
    specs["Llama 3's stages"] = gpt2 | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
        "model": gpt2["model"] | {"ignore_merges": True},
    }
    return specs


def compare_speed(command: Path, folder: Path, corpus: Path, threads: int) -> tuple[float, float]:
    """Seconds for us and for the library. Ours is the whole command, and the library's one call."""
    from tokenizers import Tokenizer

    lines = corpus.read_text().split("\n")[:-1]
    argv = [str(command), "tokenize", "--model", str(folder), "--threads", str(threads)]
    output = folder / "ids.jsonl"
    ours, theirs = [], []
    for _ in range(ROUNDS):
        with output.open("w") as file:
            started = time.perf_counter()
            subprocess.run([*argv, str(corpus)], stdout=file, check=True)
            ours.append(time.perf_counter() - started)
        reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
        started = time.perf_counter()
        encodings = reference.encode_batch_fast(lines)
        theirs.append(time.perf_counter() - started)
    with output.open() as file:
        if any(json.loads(line) != each.ids for line, each in zip(file, encodings, strict=True)):
            sys.exit(f"the ids differ on {corpus.name}")
    return median(ours), median(theirs)


def run_to_the_end(argv: Sequence[str]) -> tuple[float, int]:
    """Seconds, and the highest resident size of any of its processes, mapped files included."""
    started, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            time.sleep(0.01)
            for pid in family(process.pid):
                with contextlib.suppress(OSError):
                    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
                    peak_bytes = max(peak_bytes, 1024 * int(found[1]) if found else 0)
        if process.returncode:
            sys.exit(process.communicate()[1])
    return time.perf_counter() - started, peak_bytes


def measure_memory(command: Path, model: Path, corpus: Path, threads: int) -> list[list[str]]:
    cache = corpus.with_name("cache")
    argv = [str(command), "train", "--model", str(model), "--data", str(corpus), "--steps", "100"]
    argv += ["--threads", str(threads), "--cache-dir", str(cache), "--overwrite"]
    rows = []
    for run in ["tokenizing", "from the cache"]:
        seconds, peak_bytes = run_to_the_end([*argv, "--out", str(corpus.with_name("run"))])
        sizes = [corpus.stat().st_size, peak_bytes, sum(p.stat().st_size for p in cache.iterdir())]
        corpus_mb, peak_mb, cache_mb = (f"{size / MB:.0f}" for size in sizes)
        rows.append([corpus_mb, run, f"{seconds:.1f}", peak_mb, cache_mb])
    shutil.rmtree(cache)
    return rows


def main() -> None:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    add("--threads", type=harness.positive, default=len(os.sched_getaffinity(0)))
    add("--parts", nargs="+", choices=["speed", "memory"], default=["speed", "memory"])
    args = parser.parse_args()
    os.environ |= {"RAYON_NUM_THREADS": str(args.threads), "TOKENIZERS_PARALLELISM": "true"}
    scale = 0.01 if args.tiny else 1

    specs, speed, memory, ratios = tokenizer_specs(), [], [], [1.0]
    with harness.scratch_folder() as scratch:
        model = scratch / "model"
        model.mkdir()
        texts = {"English": english_lines(scratch), "nine scripts": unicode_lines()}
        for text in texts if "speed" in args.parts else []:
            corpus = write_corpus(scratch / "corpus.txt", texts[text], 5 * scale)
            for name, spec in specs.items():
                harness.say(f"{name} on {text}")
                (model / "tokenizer.json").write_text(json.dumps(spec))
                seconds = compare_speed(args.shardwright, model, corpus, args.threads)
                ratios.append(seconds[1] / seconds[0])
                rates = [f"{corpus.stat().st_size / MB / each:.1f}" for each in seconds]
                speed.append([name, text, str(args.threads), *rates, f"{ratios[-1]:.1f}×"])

        config = workloads.TINY | {"model_type": "bert", "vocab_size": 30522}
        (model / "config.json").write_text(json.dumps(config))
        (model / "tokenizer.json").write_text(json.dumps(specs["BERT-base"]))
        for size_mb in [100, 1000] if "memory" in args.parts else []:
            harness.say(f"a corpus of {size_mb * scale:g} MB")
            corpus = write_corpus(scratch / "corpus.txt", texts["English"], size_mb * scale)
            memory += measure_memory(args.shardwright, model, corpus, args.threads)

    for part, titles, rows in [("speed", SPEED_TITLES, speed), ("memory", MEMORY_TITLES, memory)]:
        if rows:
            harness.save(args, "data", part, tables.table(titles, rows))
            print(tables.table(titles, rows))
    sys.exit(min(ratios) < 1 and not args.tiny)


if __name__ == "__main__":
    main()
