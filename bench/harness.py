"""What the benchmarks' commands share: their flags, and the file that keeps their figures."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

STARTED_AT = time.monotonic()
AVX2_CAPS = {
    "SHARDWRIGHT_MAX_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def processor_field(name: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(name)), "")


def cap_at_avx2() -> None:
    """For every process that is started from now on."""
    if "avx512f" not in processor_field("flags").split():
        sys.exit("this processor has nothing wider than AVX2, so leave out --avx2")
    os.environ.update(AVX2_CAPS)


def is_capped() -> bool:
    return AVX2_CAPS.items() <= os.environ.items()


def processor() -> str:
    return f"{processor_model()} held to AVX2" if is_capped() else processor_model()


def processor_model() -> str:
    """Virtual machines give the brand alone, which says little about speed."""
    name, family = processor_field("model name"), processor_field("cpu family")
    if processor_field("vendor_id") == "AuthenticAMD" and family in ["25", "26"]:
        has_avx512 = "avx512f" in processor_field("flags").split()
        return f"{name} (Zen {5 if family == '26' else 4 if has_avx512 else 3})"
    if family:
        return f"{name} (family {family}, model {processor_field('model')})"
    return f"{platform.machine()} (part {processor_field('CPU part')})"


def precisions() -> list[str]:
    """Those that this processor has instructions for, the trainer's default first."""
    has_bf16 = "avx512_bf16" in processor_field("flags").split() and not is_capped()
    return ["bf16", "fp32"] if has_bf16 else ["fp32"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--shardwright", type=Path, default=Path("build/shardwright"), help="the command")
    add("--out", type=Path, default=Path("build/bench"), help="the folder for the figures")
    add("--ranks", type=positive, default=2, help="with one thread each; default 2")
    add("--tiny", action="store_true", help="stand-in models, to check the benchmark itself")
    return parser


def say(message: str) -> None:
    minutes, seconds = divmod(round(time.monotonic() - STARTED_AT), 60)
    print(f"[{minutes}:{seconds:02}] {message}", file=sys.stderr, flush=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Also makes SIGTERM and SIGHUP unwind, so that no stopped run is left behind."""
    for number in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory(prefix="shardwright-bench-") as folder:
        yield Path(folder)


def load(args: argparse.Namespace, name: str) -> dict[str, Any]:
    """What NAME.json holds, without its figures if they were taken in other conditions."""
    conditions = {
        "processor": processor(),
        "cores": len(os.sched_getaffinity(0)),
        "torch": version("torch"),
        "transformers": version("transformers"),
        "ranks": args.ranks,
        "tiny": args.tiny,
    }
    path: Path = args.out / f"{name}.json"
    record: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
    if record.get("conditions") != conditions:
        record = {"conditions": conditions, "figures": {}}
    return record


def save(args: argparse.Namespace, name: str, key: str, figures: Any) -> dict[str, Any]:
    """Puts `figures` under `key` in NAME.json, beside earlier ones that were taken in the same
    conditions, so that a benchmark can be run in parts. Returns all that the file holds."""
    record, path = load(args, name), args.out / f"{name}.json"
    record["figures"][key] = figures
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")
    return record
