"""examples/torch, as they are written."""

import contextlib
import io
import re
import runpy
import sys
from unittest import mock

import pytest
import torch.distributed as dist

from support.devices import KIND, any_device
from support.ranks import ROOT, on_ranks, run_script

EXAMPLES = ROOT / "examples/torch"
pytestmark = any_device


def output_of(name, *arguments):
    """Runs it in the ranks that are up already."""
    with (
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]),
        mock.patch.object(dist, "init_process_group"),
        mock.patch.object(dist, "destroy_process_group"),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    shared = [output.getvalue()]
    dist.broadcast_object_list(shared)
    return shared[0]


def numbers_after(word, text):
    return [float(number) for number in re.findall(rf"{word} (-?[0-9.]+)", text)]


@on_ranks(2)
def test_ema():
    first, second, third = numbers_after("loss is", output_of("ema.py"))
    assert first > second > third and third < 0.1


@on_ranks(2)
def test_evaluate_on_one_rank():
    first, _, last = numbers_after("accuracy", output_of("evaluate_on_one_rank.py"))
    assert last > max(first, 0.8)


@pytest.mark.skipif(KIND == "emulated", reason="a script of its own has no fake torch.cuda")
def test_replicas_on_a_2x4_mesh():
    sums = numbers_after("sum", run_script(8, EXAMPLES / "replicas.py").stdout)
    assert len(sums) == 8 and len(set(sums)) == 1


@on_ranks(2)
def test_parameters():
    output = output_of("parameters.py")
    assert "hidden.weight: shape [64, 32]" in output
    assert numbers_after("last loss", output)[0] < 0.1


@on_ranks(2)
def test_mixed_precision_resumes_where_it_stopped(tmp_path):
    unbroken = output_of("mixed_precision.py", tmp_path / "unbroken")
    parts = [output_of("mixed_precision.py", tmp_path / "resumed", last) for last in (7, 12)]
    losses = numbers_after("loss", unbroken)
    if KIND == "cuda":  # PyTorch's own backward doesn't repeat its bits there
        assert numbers_after("loss", "".join(parts)) == pytest.approx(losses, rel=0.01)
    else:
        assert "".join(parts) == unbroken
    assert len(losses) == 12 and losses[-1] < 0.9 * losses[0]


DIES_ONCE = """
import itertools, os, runpy, signal, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)

def die_in_step_15(*_):
    if next(steps) == 15 and os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)

if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    register_optimizer_step_post_hook(die_in_step_15)
elif os.environ["RANK"] == "1":
    time.sleep(1)  # so that rank 0 would find its old address, if the store were kept
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.skipif(KIND != "cpu", reason="PyTorch's backward repeats its bits only on the CPU")
def test_torchrun_restarts_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    example, script = EXAMPLES / "restarts.py", tmp_path / "dies_once.py"
    script.write_text(DIES_ONCE)
    run_script(2, example, tmp_path / "unbroken")
    output = run_script(2, "--max-restarts=1", script, example, tmp_path / "restarted").stdout
    assert numbers_after("after step", output) == [0, 10]
    expected, found = (
        {path.name: path.read_bytes() for path in (tmp_path / name).glob("step-30/*.safetensors")}
        for name in ("unbroken", "restarted")
    )
    assert expected and found == expected
