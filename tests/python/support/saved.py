"""What runs leave in their folders."""

import contextlib
import ctypes
import json

from support.command import weights_digest

COSTS = {"seconds", "wait_seconds", "time", "memory_bytes", "sent_bytes", "messages"}


def outcome(out):
    """All that must be the same whether or not a run was interrupted."""
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return {
        "models": {path.name: weights_digest(out, path.name) for path in out.glob("model*")},
        "adapters": {
            str(path.relative_to(out)): path.read_bytes() for path in out.glob("adapter*/*")
        },
        "metrics": [{key: line[key] for key in line.keys() - COSTS} for line in lines],
    }


def without_changes(out):
    found = outcome(out)
    return found | {"metrics": [line for line in found["metrics"] if line["event"] != "ranks"]}


def logged_step(out):
    with contextlib.suppress(FileNotFoundError):
        lines = (out / "metrics.jsonl").read_text().split("\n")[:-1]
        return json.loads(lines[-1])["step"] if lines else 0
    return 0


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


def checksum(content):
    digest = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    digest.restype = ctypes.c_uint64
    return f"{digest(content, ctypes.c_size_t(len(content))):016x}"


def rewrite_state(checkpoint, change):
    """Has `change` edit state.json, and leaves a checkpoint that verifies."""
    state = json.loads((checkpoint / "state.json").read_text())
    change(state)
    content = json.dumps(state).encode()
    (checkpoint / "state.json").write_bytes(content)
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    (entry,) = [file for file in manifest["files"] if file["name"] == "state.json"]
    entry |= {"bytes": len(content), "checksums": checksum(content)}
    del manifest["checksum"]
    lines = json.dumps(manifest).removesuffix("}") + ",\n"
    last = f'  "checksum": "{checksum(lines.encode())}"\n}}\n'
    (checkpoint / "manifest.json").write_text(lines + last)
