"""The build lets a layer include only what the layers below it offer."""

import json
import re
import shlex
import subprocess

import pytest

from support.command import BUILD, ROOT


def compiles(layer, header, folder):
    """Whether a file that includes `header` compiles with the flags of the layer's own files."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    entry = next(each for each in entries if f"/sw_{layer}.dir/" in each["command"])
    words = shlex.split(entry["command"])
    probe = folder / "probe.c"
    probe.write_text(f'#include "{header}"\n')
    argv = [*words[: words.index("-o")], "-fsyntax-only", str(probe)]
    result = subprocess.run(argv, cwd=entry["directory"], capture_output=True, text=True)
    assert result.returncode == 0 or re.search("No such file|file not found", result.stderr)
    return result.returncode == 0


@pytest.mark.parametrize(
    "layer, header, is_allowed",
    [
        ("data", "data/token_store.h", True),  # its own
        ("train", "data/dataset.h", True),
        ("train", "base/file.h", True),  # by way of other layers
        ("train", "data/token_store.h", False),  # private
        ("models", "nn/record.h", False),
        ("engine", "checkpoint/series.h", False),  # against the arrows
        ("base", "data/dataset.h", False),
        ("data", "comm/comm.h", False),  # beside it
    ],
)
def test_an_include(layer, header, is_allowed, tmp_path):
    assert (ROOT / "src" / header).exists()
    assert compiles(layer, header, tmp_path) == is_allowed


def test_no_source_goes_around_by_a_relative_path():
    sources = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    assert [path for path in sources if re.search(r"#include .*\.\./", path.read_text())] == []
