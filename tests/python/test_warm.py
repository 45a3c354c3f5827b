"""Tests of failing ranks count on support/warm.py to start and end as Python does."""

import os
import signal
import subprocess
from pathlib import Path

from support import warm
from support.running import wait_until

WAITING = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"


def run(code, *words, **options):
    argv = [warm.python(), "-c", code, *words]
    return subprocess.run(argv, capture_output=True, text=True, **options)


def test_it_has_its_arguments_variables_folder_and_input(tmp_path):
    code = "import os, sys; print(sys.argv[1], os.environ['WORD'], os.getcwd(), input())"
    result = run(code, "one", env=os.environ | {"WORD": "two"}, cwd=tmp_path, input="three")
    assert (result.returncode, result.stdout) == (0, f"one two {tmp_path} three\n")


def test_an_exception_is_shown_and_exit_handlers_run():
    result = run("import atexit; atexit.register(print, 'left'); 1 / 0")
    assert (result.returncode, result.stdout) == (1, "left\n")
    assert "ZeroDivisionError" in result.stderr


def test_signals_end_both_the_command_and_the_fork():
    for number in [signal.SIGTERM, signal.SIGKILL]:
        with subprocess.Popen([warm.python(), "-c", WAITING], stdout=subprocess.PIPE) as command:
            fork = Path(f"/proc/{int(command.stdout.readline())}")
            command.send_signal(number)
        assert command.returncode == -number
        wait_until(lambda fork=fork: not fork.exists())


def test_neighbouring_ranks_share_no_seed():
    code = "import torch; print(hash('word'), torch.initial_seed())"
    outputs = [run(code, env=os.environ | {"RANK": rank}).stdout.split() for rank in "012"]
    hashes, seeds = zip(*outputs, strict=True)
    assert len(set(seeds)) == 3
    assert hashes[0] != hashes[1] != hashes[2] or "PYTHONHASHSEED" in os.environ
