"""A training run in the background, for tests that signal or kill it."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from support.command import TIMEOUT_S


def wait_until(condition, interval_s=0.005):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(interval_s)


class Running:
    """Has a process group of its own, which ends with the `with` block."""

    def __init__(self, shardwright, out, **settings):
        self.out, self.log_path = out, out.with_name(out.name + ".log")
        argv = shardwright.argv("train", out=out, **settings)
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(argv, stderr=log, start_new_session=True)
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def ranks(self):
        """Their process ids, in order."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [int(pid) for pid in children.split()]

    @property
    def line_count(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.out / "metrics.jsonl").read_bytes().count(b"\n")
        return 0

    def wait_until(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.log

    def wait_for_step(self, step):
        self.wait_until(lambda: self.line_count >= step)

    def finish(self, status):
        assert self.process.wait(TIMEOUT_S) == status, self.log
