"""The files that the commands write, and the fields and types of all JSON that they give."""

import json
import re
import shlex
import tempfile
from pathlib import Path

from recording import run, trainer, write

SAMPLE = "bert-lamb-frozen"  # whose model and data the calls use
TRAIN = "train --model model --data data.txt --batch-size 4 -n 2 --precision fp16"
CALLS = [
    f"{TRAIN} --out new --steps 2 --loss-scale 8 --ema 0.5 --eval-data data.txt --trace trace.json",
    f"{TRAIN} --out overflowing --steps 1 --loss-scale 1e30 --no-checkpoints",
    "eval --model new/model --data data.txt",
    "plan --json --model model -n 4 --ranks-per-host 2 --ema 0.5",
    "inspect --json new",
    "export new --out exported",
    "tokenize --model model data.txt",
]
# These go by rank, by time or by the checkpoint's format, which has tests of its own.
VARYING_NAMES = {r"tfevents\..*": "tfevents.*", r"shard-\d+-of-\d+": "shard-*"}
OPAQUE_FILES = {"manifest.json", "tokenizer.json"}
OPAQUE_KEYS = {"recipe"}
KIND_KEYS = ["event", "ph"]  # which tell the kinds of a list's entries apart


def _fields(value, path):
    yield path, type(value).__name__
    if isinstance(value, dict):
        path += "".join(f"({value[key]})" for key in KIND_KEYS if key in value)
        for key, each in value.items():
            yield from _fields({} if key in OPAQUE_KEYS else each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _fields(each, f"{path}[]")


def _parsed(text):
    """JSON, or JSON Lines as a list."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return [json.loads(line) for line in text.splitlines()]


def _file_fields(path, name):
    for pattern, stand_in in VARYING_NAMES.items():
        name = re.sub(pattern, stand_in, name)
    if path.suffix == ".jsonl":
        return _fields([json.loads(line) for line in path.read_text().splitlines()], f"{name}:")
    if path.suffix == ".json" and path.name not in OPAQUE_FILES:
        return _fields(json.loads(path.read_text()), f"{name}:")
    return [(name, "file")]


def observe(command, call, folder):
    """The types of each field that a call prints, or writes to a new file in `folder`."""
    before = set(folder.rglob("*"))
    printed = run(command, *shlex.split(call), cwd=folder).stdout
    fields = set(_fields(_parsed(printed), "stdout:")) if printed else set()
    for path in set(folder.rglob("*")) - before:
        if path.is_file():
            fields.update(_file_fields(path, str(path.relative_to(folder))))
    types = {}
    for path, kind in sorted(fields):
        types[path] = f"{types[path]}|{kind}" if path in types else kind
    return types


def record(tree, release):
    with tempfile.TemporaryDirectory() as scratch:
        folder = trainer.unpack(release / "trainer" / SAMPLE, Path(scratch))
        calls = {call: observe(tree / "build/shardwright", call, folder) for call in CALLS}
    write(release / "outputs.json", {"sample": SAMPLE, "calls": calls})
