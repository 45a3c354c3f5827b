"""Runs the command as a user would, and reads what it writes."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("SHARDWRIGHT_BUILD", ROOT / "build"))
HAS_GPU = Path("/dev/nvidiactl").exists()  # which the command would take by default
TIMEOUT_S = int(os.environ.get("SW_TEST_TIMEOUT_S", 300))  # only against a hang


def flags(**settings):
    """lr=0.1, no_shuffle=True, data=[a, b] as --lr 0.1 --no-shuffle --data a b."""
    words = []
    for name, value in settings.items():
        if value is None or value is False:
            continue
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words += map(str, value if isinstance(value, list) else [value])
    return words


def read_metrics(out, event="step"):
    lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def weights_digest(out, name="model"):
    return hashlib.sha256((Path(out) / name / "model.safetensors").read_bytes()).hexdigest()


def mpirun(rank_count):
    """A `launcher` for Command. Skips the test where there is no Open MPI."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    program = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if "SW_MPIEXEC:" not in cache or not program:
        pytest.skip("this build has no MPI")
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [program, *options, "-n", str(rank_count)]


class Command:
    """build/shardwright. Keyword arguments other than those named below become flags."""

    def __init__(self, path):
        self.path = path

    def argv(self, *words, launcher=(), **settings):
        words = [str(word) for word in words]
        if HAS_GPU and words[:1] in (["train"], ["eval"], ["predict"], ["plan"]):
            settings.setdefault("device", "cpu")
        return [*launcher, str(self.path), *words[:1], *flags(**settings), *words[1:]]

    def __call__(self, *words, status=0, env=None, stdin="", cwd=None, **settings):
        """Runs it, and checks the exit status unless `status` is None. `env` adds variables."""
        argv = self.argv(*words, **settings)
        result = subprocess.run(
            argv,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, **(env or {})},
            cwd=cwd,
            timeout=TIMEOUT_S,
        )
        assert status in (None, result.returncode), (
            f"{' '.join(argv)}\nexit status {result.returncode}\n{result.stderr}"
        )
        return result

    def json(self, *words, **settings):
        """Standard output, parsed."""
        return json.loads(self(*words, **settings).stdout)

    def error(self, *words, status=2, **settings):
        """The message of a call that must fail, and say why exactly once."""
        result = self(*words, status=status, **settings)
        prefix = "shardwright: error: "
        errors = [line for line in result.stderr.splitlines() if line.startswith(prefix)]
        assert len(errors) == 1, result.stderr
        return errors[0].removeprefix(prefix)
