"""The checkpoint benchmark works, on a stand-in model. Its figures are not judged here."""

import shutil
import subprocess
import sys

from support.command import ROOT
from support.soak import only_in_soak


@only_in_soak
def test_figures_are_measured_and_published(shardwright, tmp_path):
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    commands = {
        "bench.checkpoint": ["--shardwright", shardwright.path, "--rounds", "1"],
        "bench.publish": ["--docs", docs],
    }
    for module, words in commands.items():
        argv = [sys.executable, "-m", module, "--tiny", "--out", tmp_path, *words]
        subprocess.run(argv, cwd=ROOT, check=True)
    page = (docs / "checkpoints.md").read_text()
    assert page != (ROOT / "docs/checkpoints.md").read_text() and "| save, until durable" in page
