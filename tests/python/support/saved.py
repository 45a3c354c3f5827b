"""What runs leave in their folders."""

import json

from support.command import weights_digest

TIMINGS = {"seconds", "wait_seconds", "time", "memory_bytes"}


def outcome(out):
    """All that must be the same whether or not a run was interrupted."""
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return {
        "models": {path.name: weights_digest(out, path.name) for path in out.glob("model*")},
        "metrics": [{key: line[key] for key in line.keys() - TIMINGS} for line in lines],
    }


def checkpoints(out):
    return sorted(path.name for path in (out / "checkpoints").iterdir())


def steps(*numbers):
    return [f"step-{number:06}" for number in numbers]


def snapshot(folder):
    """Every file's bytes, to show that a refusal changed nothing."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)
