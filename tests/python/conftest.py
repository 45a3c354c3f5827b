"""Fixtures for all tests. The files behind those of a session are shared: copy before changing."""

import gc
import os
import shutil
import subprocess
import sys

import pytest

pytest.register_assert_rewrite("support")
# Before PyTorch is imported: the references are tiny, and idle threads would spin beside the ranks.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ["SHARDWRIGHT_PYTHON"] = sys.executable

from support import chats, command, models  # noqa: E402


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' objects last, so searching them for garbage only takes time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def shardwright():
    path = command.BUILD / "shardwright"
    assert path.exists(), f"{path} is missing: run make, or set SHARDWRIGHT_BUILD"
    return command.Command(path)


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    """A model folder with weights and a tokenizer."""
    return models.make_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return chats.make_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="session")
def records():
    return models.make_records(67)


@pytest.fixture(scope="session")
def records_file(tmp_path_factory, records):
    return models.write_records(tmp_path_factory.mktemp("data") / "records.jsonl", records)


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    """Text in the vocabulary of small_bert."""
    return models.write_text(tmp_path_factory.mktemp("data") / "text.txt", 67)


@pytest.fixture
def traced(shardwright, tmp_path_factory):
    """Runs the command, and gives a text for each thread with its system calls of some kinds."""
    if not shutil.which("strace") or subprocess.run(["strace", "-o/dev/null", "true"]).returncode:
        pytest.skip("strace is missing, or may not trace")

    def run(calls, *words, env=None, **settings):
        folder = tmp_path_factory.mktemp("calls")
        launcher = ["strace", "-ffy", "-s0", f"-etrace={calls}", f"-o{folder}/thread"]
        env = {"ASAN_OPTIONS": "detect_leaks=0"} | (env or {})
        shardwright(*words, **settings, launcher=launcher, env=env)
        return [path.read_text() for path in folder.iterdir()]

    return run
