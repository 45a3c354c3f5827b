"""Weights pass between us and the safetensors library, and both refuse the same files."""

import json
import shutil
import struct

import pytest
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

WEIGHTS = "model.safetensors"


@pytest.fixture
def model(small_bert, tmp_path):
    return shutil.copytree(small_bert, tmp_path / "model")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_round_trip_through_several_files(shardwright, model, records_file, tmp_path, dtype):
    tensors = {name: value.to(dtype) for name, value in load_file(model / WEIGHTS).items()}
    tensors["cls.predictions.bias"][:2] = torch.tensor([6e-8, -65504.0]).to(dtype)
    (model / WEIGHTS).unlink()
    places = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(tensors)}
    for part in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == part}, model / part)
    (model / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": places}))

    out = tmp_path / "out"
    shardwright("train", model=model, data=records_file, out=out, ranks=3, steps=1, lr=0)
    with safe_open(out / "model" / WEIGHTS, "pt") as written:
        assert written.metadata() == {"format": "pt"}
        assert sorted(written.keys()) == sorted(tensors)
        for name, value in tensors.items():
            assert torch.equal(written.get_tensor(name), value.float()), name


def extra(end, size=4, **changes):
    return {"extra": {"dtype": "F32", "shape": [1], "data_offsets": [end, end + size]} | changes}


# What is added to the header, given where the data ends, and how many bytes to the data.
CHANGES = {
    "scalar": (lambda end: extra(end, shape=[]), 4, True),
    "empty tensor": (lambda end: extra(end, 0, shape=[3, 0]), 0, True),
    "other type": (lambda end: extra(end, dtype="U8", shape=[4]), 4, True),
    "hole": (lambda end: extra(end + 4), 8, False),
    "overlap": (lambda end: extra(end - 4), 0, False),
    "trailing bytes": (lambda end: {}, 1, False),
    "cut off": (extra, 3, False),
    "wrong size": (lambda end: extra(end, shape=[2]), 4, False),
    "shape that overflows": (lambda end: extra(end, 0, shape=[2**32, 2**32]), 0, False),
    "negative shape": (lambda end: extra(end, shape=[-1, -1]), 4, False),
    "unknown type": (lambda end: extra(end, dtype="F33"), 4, False),
    "number in metadata": (lambda end: {"__metadata__": {"step": 1}}, 0, False),
}


@pytest.mark.parametrize("case", CHANGES)
def test_the_same_files_are_valid(shardwright, model, records_file, case):
    change, added_bytes, is_valid = CHANGES[case]
    content = (model / WEIGHTS).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.dumps(json.loads(content[8:start]) | change(len(content) - start)).encode()
    header += b" " * (1 - len(header) % 2)  # so that the data is not aligned
    data = content[start:] + bytes(added_bytes)
    (model / WEIGHTS).write_bytes(struct.pack("<Q", len(header)) + header + data)
    if is_valid:
        assert "extra" in load_file(model / WEIGHTS)
        assert shardwright.json("eval", model=model, data=records_file)["samples"] == 67
    else:
        with pytest.raises(SafetensorError):
            load_file(model / WEIGHTS)
        assert str(model / WEIGHTS) in shardwright.error("eval", model=model, data=records_file)
