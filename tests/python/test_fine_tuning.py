"""docs/fine-tuning.md, run as it is written."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import models
from support.command import ROOT, TIMEOUT_S, read_metrics


@pytest.mark.hub
@pytest.mark.skipif("SW_TEST_SOAK" not in os.environ, reason="takes minutes; make soak runs it")
@pytest.mark.skipif(not Path("/usr/share/games/fortunes").exists(), reason="needs fortunes")
def test_the_walk_through(shardwright, tmp_path):
    models.hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    page = (ROOT / "docs/fine-tuning.md").read_text()
    prepare, train, resume, use = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/shardwright").symlink_to(shardwright.path)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    out = tmp_path / "build/sayings/run"

    def shell(script):
        return subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, timeout=TIMEOUT_S)

    shell(prepare)
    argv = ["sh", "-c", f"exec {train}"]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        assert any(line.startswith(b"step 1/") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 130
    assert 1 <= len(read_metrics(out)) < 16

    shell(resume)
    assert [step["step"] for step in read_metrics(out)] == list(range(1, 17))
    before, after = (each["perplexity"] for each in read_metrics(out, "eval"))
    assert after < 0.8 * before
    figures, text = shell(use).decode().split("\n", 1)
    assert json.loads(figures)["perplexity"] == after
    assert re.match(r"Committee, n\.:\s*\S+", text)
    shutil.rmtree(out)  # gigabytes, and pytest keeps the folders of three sessions
