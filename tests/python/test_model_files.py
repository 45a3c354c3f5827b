"""All ranks write `model/` together, and a large model goes in several files."""

import functools
import json
import re
from collections import defaultdict

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import models
from support.command import mpirun
from support.faults import LOST_WRITES, preloaded

FILE_BYTES = 700_000
SMALL_FILES = {"SHARDWRIGHT_TEST_FILE_BYTES": str(FILE_BYTES)}
PAGE_BYTES = 64 << 10


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def recipe(text_file, tmp_path_factory):
    # Tensors of many pages lie between those of less than one.
    model = models.make_bert(tmp_path_factory.mktemp("wide"), intermediate_size=4100)
    return {"model": model, "data": text_file, "steps": 1, "batch_size": 4, "threads": 1}


@pytest.fixture(scope="module")
def alone(shardwright, recipe, tmp_path_factory):
    @functools.cache
    def run(is_split):
        out = tmp_path_factory.mktemp("alone")
        shardwright("train", **recipe, out=out, env=SMALL_FILES if is_split else {})
        return out

    return run


def test_transformers_loads_several_files(alone):
    from transformers import AutoModelForMaskedLM

    folder = alone(True) / "model"
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    names = sorted(path.name for path in folder.glob("*.safetensors"))
    assert names == [f"model-{number:05}-of-00004.safetensors" for number in range(1, 5)]
    for name in names:
        tensors = load_file(folder / name)
        assert sum(tensor.nbytes for tensor in tensors.values()) <= FILE_BYTES
        assert set(tensors) == {key for key, file in index["weight_map"].items() if file == name}

    whole = load_file(alone(False) / "model/model.safetensors")
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in whole.values())
    model, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    loaded = model.state_dict()
    assert all(np.array_equal(loaded[name].numpy(), tensor) for name, tensor in whole.items())


@pytest.mark.parametrize("layout", ["fsdp", "ddp", "hsdp-mpi"])
def test_every_mesh_writes_the_same_files(shardwright, recipe, alone, tmp_path, layout):
    settings = {"ranks": 3, "strategy": layout}
    if layout == "hsdp-mpi":
        settings = {"launcher": mpirun(4), "mesh": "2x2"}
    said = shardwright("train", **recipe, **settings, out=tmp_path, env=SMALL_FILES).stderr
    assert "writes the model again" not in said
    assert contents(tmp_path / "model") == contents(alone(True) / "model")


def test_export_writes_the_same_files(shardwright, alone, tmp_path):
    shardwright("export", alone(False), out=tmp_path)
    for _ in range(2):  # over a single file, and then over several
        shardwright("export", alone(False), out=tmp_path, overwrite=True, env=SMALL_FILES)
        assert contents(tmp_path) == contents(alone(True) / "model")


def test_a_failed_export_leaves_the_older_one(shardwright, recipe, alone, tmp_path):
    shardwright("train", **recipe, seed=1, out=tmp_path / "other")
    settings = {"out": tmp_path / "export", "overwrite": True}
    settings["env"] = {"SHARDWRIGHT_TEST_FILE_BYTES": "600000"}
    shardwright("export", alone(False), **settings)
    older = contents(settings["out"])
    sizes = [path.stat().st_size for path in sorted(settings["out"].glob("*.safetensors"))]
    assert sizes[0] < max(sizes)
    limit = ["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={sizes[0]}"]
    shardwright.error("export", tmp_path / "other", **settings, launcher=limit, status=1)
    assert contents(settings["out"]) == older

    models.write_files(settings["out"], {".export.partial/config.json": b"left by a kill"})
    shardwright("export", alone(False), **settings)
    assert contents(settings["out"]) == older


def test_rank_0_writes_again_what_the_file_system_lost(shardwright, recipe, alone, tmp_path):
    env = SMALL_FILES | {"LD_PRELOAD": preloaded(tmp_path, LOST_WRITES)}
    said = shardwright("train", **recipe, ranks=2, out=tmp_path / "run", env=env).stderr
    assert said.count("writes the model again") == 1
    assert contents(tmp_path / "run/model") == contents(alone(True) / "model")


def test_rank_0_writes_alone_where_out_is_not_shared(shardwright, recipe, alone, tmp_path):
    in_own_folder = 'mkdir -p $SHARDWRIGHT_RANK/run && cd $SHARDWRIGHT_RANK && exec "$@"'
    launcher = [str(shardwright.path), "run", "-n", "2", "--", "sh", "-c", in_own_folder, "sh"]
    settings = {"launcher": launcher, "cwd": tmp_path, "no_checkpoints": True, "env": SMALL_FILES}
    shardwright("train", **recipe, **settings, out="run")
    assert contents(tmp_path / "0/run/model") == contents(alone(True) / "model")
    assert not any((tmp_path / "1/run").iterdir())


def test_a_weight_that_is_not_finite_on_the_last_rank(shardwright, recipe, tmp_path):
    """No sample reaches the last position, so no loss shows it."""
    model = models.make_bert(tmp_path / "m", max_position_embeddings=4000)
    name = "bert.embeddings.position_embeddings.weight"
    tensors = load_file(model / "model.safetensors")
    tensors[name][-1, -1] = np.inf
    save_file(tensors, model / "model.safetensors")
    out = tmp_path / "run"
    message = shardwright.error("train", **recipe | {"model": model}, ranks=2, out=out, status=1)
    assert f"{name} is not finite" in message and "rank 1" in message
    assert not list(out.glob("model*"))


def test_ranks_write_equal_parts_and_never_the_same_page(traced, recipe, tmp_path):
    writers = defaultdict(list)
    calls = traced("pwrite64", "train", **recipe, mesh="2x2", out=tmp_path / "run")
    for thread, text in enumerate(calls):
        for size, at in re.findall(r"/model\.safetensors>, .*, (\d+), (\d+)\)", text):
            for page in range(int(at) // PAGE_BYTES, (int(at) + int(size) - 1) // PAGE_BYTES + 1):
                writers[page].append(thread)
    assert all(len(threads) == 1 for threads in writers.values())
    threads = [thread for (thread,) in writers.values()]
    assert len(set(threads)) == 4
    assert max(map(threads.count, threads)) <= len(threads) / 3
