"""What a release promises. Each module's record(tree, release) writes one part of it, from the
built sources in `tree`, and its other functions observe the same of any version."""

import json
import os
import subprocess
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1]
RELEASES = sorted(FOLDER.glob("[0-9]*"))
TIMEOUT_S = 300  # only against a hang


def run(*argv, cwd=None, env=None, status=0):
    """Checks the exit status unless `status` is None. `env` adds variables."""
    argv = [str(word) for word in argv]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    result = subprocess.run(
        argv, input="", capture_output=True, text=True, cwd=cwd, env=env, timeout=TIMEOUT_S
    )
    assert status in (None, result.returncode), f"{' '.join(argv)}\n{result.stdout}{result.stderr}"
    return result


def python_environment(tree):
    paths = os.pathsep.join([str(tree / "python"), str(FOLDER)])
    build = str(tree / "build")
    return {"PYTHONPATH": paths, "SHARDWRIGHT_BUILD": build, "PYTHONDONTWRITEBYTECODE": "1"}


def read(path):
    return json.loads(path.read_text())


def write(path, entries):
    """A JSON object with a line for each entry."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
