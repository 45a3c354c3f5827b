"""What a user sees when a rank is killed, stopped or corrupted in the middle of a run."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.command import TIMEOUT_S, read_metrics


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Run:
    """An endless run that has taken a step. Its ranks were started in order."""

    def __init__(self, argv, out, env):
        self.out, self.log = out, out.with_name("log")
        with self.log.open("w") as log:
            self.launcher = subprocess.Popen(argv, stderr=log, env={**os.environ, **env})
        wait_until(lambda: self.launcher.poll() is not None or "step 1/" in self.log.read_text())
        assert self.launcher.poll() is None, self.log.read_text()
        pid = self.launcher.pid
        self.ranks = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def error(self):
        assert self.launcher.wait(TIMEOUT_S) == 1
        assert not any(map(is_running, self.ranks))
        assert not (self.out / "model").exists()
        (message,) = [line for line in self.log.read_text().splitlines() if "error: " in line]
        return message


@pytest.fixture(params=["1", "0"], ids=["mapped", "messages"])
def start(request, shardwright, small_bert, text_file, tmp_path):
    runs = []

    def run(**settings):
        files = {"model": small_bert, "data": text_file, "out": tmp_path / "run"}
        argv = shardwright.argv("train", **files, ranks=3, threads=1, steps=10**9, **settings)
        runs.append(Run(argv, files["out"], {"SHARDWRIGHT_MAPPING": request.param}))
        return runs[-1]

    yield run
    for each in runs:
        each.launcher.kill()
        each.launcher.wait()


@pytest.mark.parametrize("rank, cause", [(0, signal.SIGKILL), (2, signal.SIGSEGV)])
def test_a_rank_that_dies_is_named(start, rank, cause):
    run = start()
    os.kill(run.ranks[rank], cause)
    assert f"rank {rank} was killed by signal {cause.value} " in run.error()


def test_ranks_end_with_their_launcher(start):
    run = start()
    run.launcher.kill()
    wait_until(lambda: not any(map(is_running, run.ranks)))


def test_a_stopped_rank_is_named_and_waited_for(start):
    run = start(timeout=4)
    os.kill(run.ranks[1], signal.SIGSTOP)
    wait_until(lambda: "rank 1 (stopped" in run.log.read_text())
    steps_before = len(read_metrics(run.out))
    os.kill(run.ranks[1], signal.SIGCONT)
    wait_until(lambda: (run.out / "metrics.jsonl").read_text().count("\n") > steps_before + 2)


@pytest.mark.parametrize("start", ["1"], indirect=True)
def test_a_stopped_rank_ends_the_run_at_the_timeout(start):
    run = start(timeout=2)
    os.kill(run.ranks[0], signal.SIGSTOP)
    message = run.error()
    assert "timeout" in message and "rank 0 (stopped" in message


def flip_a_bit(pid, content):
    """In each copy of `content` that the process holds, as faulty memory would."""
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            first, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1] != "rw-p" or end - first > 2**24:
                continue
            memory.seek(first)
            if (offset := memory.read(end - first).find(content)) >= 0:
                memory.seek(first + offset)
                memory.write(bytes([content[0] ^ 1]))


@pytest.mark.parametrize("start", ["0"], indirect=True)
def test_a_replica_that_drifts_is_named(start, small_bert):
    name = "bert.embeddings.LayerNorm.weight"
    run = start(strategy="ddp", freeze=name, precision="fp32")
    try:
        flip_a_bit(run.ranks[2], load_file(small_bert / "model.safetensors")[name].tobytes())
    except PermissionError:
        pytest.skip("this system lets no process write to the memory of its children")
    message = run.error()
    assert "rank 2" in message and name in message
