"""Runs in odd surroundings: closed or full streams, limits, launchers' variables, hostile names."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from support.command import mpirun, read_metrics, weights_digest

CONTROLS = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


@pytest.fixture
def job(small_bert, text_file):
    return {"model": small_bert, "data": text_file, "steps": 3, "threads": 1}


def in_shell(script):
    return ["sh", "-c", script, "sh"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_closed_streams_catch_no_messages(shardwright, job, tmp_path, ranks):
    closed = in_shell('exec "$@" <&- >&- 2>&-')
    shardwright("train", **job, ranks=ranks, out=tmp_path / "closed", launcher=closed)
    shardwright("train", **job, out=tmp_path / "open")
    assert len(read_metrics(tmp_path / "closed")) == 3
    assert weights_digest(tmp_path / "closed") == weights_digest(tmp_path / "open")


def test_the_library_keeps_off_the_standard_descriptors(shardwright):
    script = (
        "import ctypes, os, sys; library, fd = ctypes.CDLL(sys.argv[1]), ctypes.c_int();"
        "os.close(0); os.close(2);"
        "print(library.sw_shared_memory_create(2, ctypes.byref(fd)), fd.value > 2)"
    )
    argv = [sys.executable, "-c", script, shardwright.path.with_name("libshardwright.so")]
    assert subprocess.check_output(argv, text=True) == "0 True\n"


@pytest.mark.parametrize(
    "redirection, cause", [(">/dev/full", "No space left on device"), (">&-", "Bad file")]
)
def test_a_result_that_is_lost_is_an_error(shardwright, small_bert, text_file, redirection, cause):
    settings = {"model": small_bert, "launcher": in_shell(f'exec "$@" {redirection}'), "status": 1}
    assert cause in shardwright.error("eval", data=text_file, ranks=2, **settings)
    assert cause in shardwright.error("predict", "[MASK]", **settings)
    assert cause in shardwright.error("plan", **settings)


def test_a_limit_on_files_does_not_bound_shared_memory(shardwright, job, tmp_path):
    limited = ["prlimit", f"--fsize={5 << 20}"]
    shardwright("train", **job, ranks=4, out=tmp_path / "limited", launcher=limited)
    shardwright("train", **job, out=tmp_path / "free")
    assert weights_digest(tmp_path / "limited") == weights_digest(tmp_path / "free")


ONE_TASK = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"},
        ONE_TASK | {"PMI_RANK": "0", "PMI_SIZE": "1"},
        ONE_TASK | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"},
    ],
    ids=["batch-script", "pmi2", "pmix"],
)
def test_one_task_may_start_its_own_ranks(shardwright, job, tmp_path, variables):
    log = shardwright("train", **job, ranks=2, out=tmp_path, env=variables).stderr
    assert re.search("Ranks +2 .* transport shm", log)


@pytest.mark.parametrize(
    "script",
    ["export RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=2", "unset OMPI_COMM_WORLD_RANK"],
    ids=["pytorchs-too", "pmix-alone"],
)
def test_mpi_is_joined_whatever_else_is_set(shardwright, job, tmp_path, script):
    launcher = [*mpirun(2), *in_shell(f'{script}; exec "$@"')]
    log = shardwright("train", **job, out=tmp_path, launcher=launcher).stderr
    assert re.search("Ranks +2 .* transport mpi", log)


def test_torchrun_is_refused_inside_another_launcher(shardwright, job, tmp_path):
    variables = {"RANK": "0", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none"}
    variables |= {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    assert "torchrun" in shardwright.error("train", **job, out=tmp_path, env=variables)


def test_no_output_steers_a_terminal(shardwright, small_bert, text_file, tmp_path):
    name = "\x1b[31m\x9b31mé"
    model = tmp_path / f"model{name}"
    model.mkdir()
    shutil.copy(small_bert / "config.json", model)
    size = json.loads((model / "config.json").read_text())["vocab_size"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += [f"\x1b]0;title\x07\x9b{number}" for number in range(size - len(tokens))]
    (model / "vocab.txt").write_text("\n".join(tokens))
    out, broken = tmp_path / f"out{name}", tmp_path / os.fsdecode(b"out\x9b")

    def output(*words, **settings):
        argv = shardwright.argv(*words, **settings)
        return subprocess.check_output(argv, stderr=subprocess.STDOUT)

    texts = [
        output("train", model=model, data=text_file, steps=1, out=out),
        output("inspect", out),
        output("inspect", out, json=True),
        output("export", out, out=broken),
        output("predict", "[MASK]", model=model, top=size),
        (out / "report.html").read_bytes(),
    ]
    for text in texts:
        assert not CONTROLS.search(text.decode().encode()), text
    assert "é" in texts[1].decode() and b"title" in texts[4]
    assert json.loads(texts[2])["path"].startswith(str(out))
