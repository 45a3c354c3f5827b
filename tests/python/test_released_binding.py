"""What each release's binding saved on two ranks resumes on three, under that release's script."""

import runpy

import pytest
import torch
from safetensors.torch import load_file

from support.command import ROOT
from support.ranks import on_ranks

SAMPLES = sorted(path.parent for path in ROOT.glob("tests/released/*/binding/*/checkpoint"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parents[1].name}-{path.name}")
@on_ranks(3)
def test_its_checkpoint_resumes_on_other_ranks(sample):
    script = runpy.run_path(str(sample.parent / "script.py"))
    extra, result = script["resume"](sample.name, sample)
    assert repr(extra) == repr(script["EXTRA"])
    torch.testing.assert_close(
        result, load_file(sample / "expected.safetensors"), rtol=0, atol=1e-4
    )
