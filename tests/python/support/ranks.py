"""Runs a test function on every rank of a `torchrun` job. Jobs are kept, since starting is slow."""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from multiprocessing import connection
from pathlib import Path

from support import devices, warm

ROOT = Path(__file__).resolve().parents[3]
TIMEOUT_S = int(os.environ.get("SW_TEST_TIMEOUT_S", 300))  # only against a hang
AFTER_FAILURE_S = 5

# How the engine moves data. With "hosts" each rank claims a node of its own, so gloo is used.
TRANSPORTS = {
    "mapped": {},
    "messages": {"SHARDWRIGHT_MAPPING": "0", "SHARDWRIGHT_TEST_DELAYS": "7"},
    "hosts": {"GROUP_RANK": "{rank}"},
}
# For tests on four ranks or more, which ask for it by name.
PAIRS = {"pairs": {"SHARDWRIGHT_TEST_HOST_SIZE": "2"}}


def environment():
    folders = [ROOT / "python", ROOT / "tests/python", ROOT / "tests/python/binding"]
    ours = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1"}
    ours["PYTHON_EXEC"] = warm.python()  # what torchrun starts its ranks with
    return {**os.environ, **ours, **devices.environment()}


def torchrun(rank_count, *words, options=("--standalone",)):
    launcher = [warm.python(), "-m", "torch.distributed.run", *options]
    return [*launcher, f"--nproc-per-node={rank_count}", *map(str, words)]


def run_script(rank_count, *words, status=0, **options):
    result = subprocess.run(
        torchrun(rank_count, *words),
        env=environment(),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


class Job:
    def __init__(self, rank_count):
        self.has_failed = False
        self.folder = tempfile.TemporaryDirectory()
        address = os.path.join(self.folder.name, "socket")
        with connection.Listener(address, backlog=rank_count) as listener:
            listener._listener._socket.settimeout(TIMEOUT_S)
            command = torchrun(rank_count, "-m", __name__, address)
            self.process = subprocess.Popen(command, env=environment())
            self.ranks = [listener.accept() for _ in range(rank_count)]

    def run(self, request):
        """Returns the failures, and whether every rank has answered."""
        for rank in self.ranks:
            rank.send((*request, self.has_failed))
        waiting, failures = list(self.ranks), []
        while waiting:
            ready = connection.wait(waiting, AFTER_FAILURE_S if failures else TIMEOUT_S)
            if not ready:
                return failures or ["the ranks hang"], False
            for rank in ready:
                waiting.remove(rank)
                try:
                    failures += rank.recv()
                except EOFError:
                    return [*failures, "a rank died"], False
        self.has_failed = bool(failures)
        return failures, True

    def stop(self, at_once=False):
        for rank in self.ranks:
            rank.close()
        if at_once:
            self.process.send_signal(signal.SIGTERM)
        self.process.wait(TIMEOUT_S)
        self.folder.cleanup()


_jobs = {}


def stop_jobs():
    while _jobs:
        _jobs.popitem()[1].stop()


def on_ranks(rank_count, ends_communicator=False):
    """A parameter called `transport` names one of TRANSPORTS or PAIRS."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            if rank_count not in _jobs:
                _jobs[rank_count] = Job(rank_count)
                atexit.register(stop_jobs)  # now, so that it comes before the end of warm's servers
            request = (test.__module__, test.__name__, arguments, ends_communicator)
            failures, is_usable = _jobs[rank_count].run(request)
            if not is_usable:
                _jobs.pop(rank_count).stop(at_once=True)
            if failures:
                raise AssertionError(failures[0])

        return run

    return decorate


@contextlib.contextmanager
def _using(transport, worlds_by_transport):
    from shardwright.torch._ranks import world

    earlier = dict(os.environ)
    rank = os.environ["RANK"]
    variables = (TRANSPORTS | PAIRS)[transport]
    os.environ.update({key: text.format(rank=rank) for key, text in variables.items()})
    world._worlds = worlds_by_transport.setdefault(transport, {})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(earlier)


def _serve(address):
    import torch
    import torch.distributed as dist

    devices.join_ranks()
    worlds_by_transport = {}
    with connection.Client(address) as pytest, contextlib.suppress(EOFError):
        while True:
            module, name, arguments, ends_communicator, last_failed = pytest.recv()
            if last_failed:
                worlds_by_transport.clear()
            transport = arguments.get("transport", "mapped")
            try:
                test = getattr(importlib.import_module(module), name).__wrapped__
                gc.freeze()  # the libraries' objects would make each collection slow
                torch.manual_seed(0)
                with _using(transport, {} if ends_communicator else worlds_by_transport):
                    test(**arguments)
                gc.collect()
                pytest.send([])
            except BaseException as error:
                pytest.send([f"on rank {dist.get_rank()}:\n{traceback.format_exc()}"])
                for world in worlds_by_transport.get(transport, {}).values():
                    world.abort(error)


if __name__ == "__main__":
    _serve(sys.argv[1])
