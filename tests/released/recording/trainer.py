"""The trainer's checkpoints, each with its inputs and the figures of the run that went on."""

import hashlib
import json
import lzma
import shutil

from safetensors.numpy import load_file

from recording import run, write
from recording.samples import SAMPLES

TIMINGS = {"seconds", "wait_seconds", "time", "memory_bytes"}
# A near tie may go either way on another processor, and the loss says what perplexity does.
UNSTEADY = {"accuracy", "ema_accuracy", "perplexity"}
PACKED_FROM_BYTES = 20_000


def figures(out):
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return {
        f"{line['event']} {line.get('step')}": {
            key: value for key, value in line.items() if key not in TIMINGS | UNSTEADY
        }
        for line in lines
    }


def exported_digest(command, checkpoint, out):
    """Of the tensors alone. No arithmetic is done on them, so it is the same on any processor."""
    run(command, "export", checkpoint, "--out", out)
    digest = hashlib.sha256()
    for name, tensor in sorted(load_file(out / "model.safetensors").items()):
        digest.update(f"{name} {tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


def unpack(sample, scratch):
    folder = shutil.copytree(sample, scratch / sample.name)
    for path in list(folder.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    return folder


def _pack(folder):
    for path in list(folder.rglob("*")):
        if path.is_file() and path.stat().st_size >= PACKED_FROM_BYTES:
            path.with_name(f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
            path.unlink()


def record(tree, release):
    command = tree / "build/shardwright"
    for make in SAMPLES:
        folder = release / "trainer" / make.__name__.replace("_", "-")
        folder.mkdir(parents=True)
        settings, step, tolerance = make(command, folder)
        write(folder / "settings.json", settings | {"eval_data": settings["data"], "out": "run"})
        unbroken, saved = folder / "whole/unbroken", f"checkpoints/step-{step:06}"
        saving = ["--out", unbroken, "--save-every", step, "--keep", 0]
        run(command, "train", "--config", "settings.json", "-n", 2, *saving, cwd=folder)
        later = {key: line for key, line in figures(unbroken).items() if line["step"] > step}
        digest = exported_digest(command, unbroken / saved, folder / "whole/exported")
        expected = {"exported_sha256": digest, "tolerance": tolerance, "figures": later}
        write(folder / "expected.json", expected)
        shutil.copytree(unbroken / saved, folder / "run" / saved)
        shutil.rmtree(folder / "whole")
        _pack(folder)
