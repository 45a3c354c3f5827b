"""Runs name their arithmetic, and the C library's functions stay out of the results."""

import json
import re
import subprocess

import pytest

from support import models, saved
from support.command import BUILD, mpirun

INEXACT = re.compile(r"(exp|log|pow|a?sin|a?cos|a?tan|erf|cbrt|hypot)(2|10|m1|1p|h|c|cos)?[fl]?")
# References and cases for tests, a plot's axes, and the pace of probes.
MAY_BE_INEXACT = ("reference/", "harness/", "reports/plot.", "watch.")


def test_no_inexact_function_of_the_c_library_reaches_a_result():
    objects = list(BUILD.glob("src/*/CMakeFiles/sw_*.dir/**/*.c.o"))
    listing = subprocess.run(["nm", "-uA", *objects], capture_output=True, text=True, check=True)
    calls = [(line.split(":")[0], line.split()[-1]) for line in listing.stdout.splitlines()]
    callers = {path.split(".dir/")[-1] for path, name in calls if INEXACT.fullmatch(name)}
    assert "reference/attention.c.o" in callers
    assert [path for path in callers if not path.startswith(MAY_BE_INEXACT)] == []


@pytest.fixture
def settings(text_file, tmp_path):
    model = models.make_bert(tmp_path / "model")
    files = {"model": model, "data": text_file, "out": tmp_path / "run"}
    return files | {"steps": 4, "batch_size": 4, "micro_batch_size": 2, "precision": "fp32"}


def arithmetic_at(out, step):
    return json.loads((out / f"checkpoints/step-{step:06}/state.json").read_text())["arithmetic"]


def test_a_resume_warns_only_of_another_arithmetic(shardwright, settings):
    def go_on(step, products):
        env = {"SHARDWRIGHT_PRODUCTS": products}
        run = shardwright("train", **settings, resume=True, stop_after=step, env=env)
        return run.stdout + run.stderr, arithmetic_at(settings["out"], step)

    _, builtin = go_on(1, "builtin")
    assert builtin in ("portable", "unfused")
    assert "arithmetic was" not in go_on(2, "builtin")[0]
    said, onednn = go_on(3, "onednn")
    assert f"warning: the arithmetic was {builtin} and is now {onednn}" in said
    checkpoint = settings["out"] / "checkpoints/step-000003"
    saved.rewrite_state(checkpoint, lambda state: state.pop("arithmetic"))
    assert "arithmetic was" not in go_on(4, "builtin")[0]


def test_ranks_with_different_arithmetic_are_named(shardwright, settings):
    by_rank = (
        'case "$OMPI_COMM_WORLD_RANK$PMI_RANK" in 1) kind=onednn ;; *) kind=builtin ;; esac; '
        'SHARDWRIGHT_PRODUCTS=$kind exec "$@"'
    )
    run = shardwright("train", **settings, launcher=[*mpirun(2), "sh", "-c", by_rank, "sh"])
    warning = r"warning: the arithmetic is \w+ on rank 0 but onednn\w* on rank 1"
    assert len(re.findall(warning, run.stdout + run.stderr)) == 1
    assert arithmetic_at(settings["out"], 4) == "mixed"


@pytest.mark.parametrize("cap", ["", "avx512_bf16"])
def test_int8_is_called_slower_only_on_amx(shardwright, settings, cap):
    env = {"SHARDWRIGHT_MAX_ISA": cap}
    run = shardwright("train", **settings | {"precision": "int8"}, env=env)
    is_on_amx = arithmetic_at(settings["out"], 4) == "amx"
    assert ("bf16 is faster than int8" in run.stdout + run.stderr) == is_on_amx
    assert not (cap and is_on_amx)
