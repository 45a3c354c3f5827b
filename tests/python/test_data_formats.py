"""Parquet, Arrow, packed files and files of ids give what JSON or text would, or one message."""

import datetime
import decimal
import gzip
import io
import json
import lzma
import os
import random
import select
import shutil
import struct
import subprocess
import venv
import zlib

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from support import models
from support.command import ROOT, TIMEOUT_S

ROWS = [[5 + row % 90, 5 + row // 90] for row in range(700)]
TABLE = pa.table({"input_ids": ROWS})


@pytest.fixture
def read(shardwright, small_bert):
    def run(*paths, **settings):
        result = shardwright("tokenize", *paths, model=small_bert, **settings)
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


@pytest.fixture
def refusal(shardwright, small_bert):
    return lambda *paths, **flags: shardwright.error("tokenize", *paths, model=small_bert, **flags)


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        models.write_files(tmp_path, {name: bytes(content)})
        return tmp_path / name

    return write


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def arrow(table, writer=pa.ipc.new_stream, compression=None, rows=300):
    sink = pa.BufferOutputStream()
    with writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table, max_chunksize=rows)
    return sink.getvalue().to_pybytes()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def test_tables_in_every_form(read, save):
    paths = [
        save("a.parquet", parquet(TABLE, row_group_size=300)),
        save("no-ending", parquet(TABLE, compression="zstd")),
        save("a.parquet.gz", gzip.compress(parquet(TABLE))),
        save("stream.arrow", arrow(TABLE)),
        save("a.feather", arrow(TABLE, pa.ipc.new_file, "lz4")),
    ]
    assert read(*paths) == ROWS * len(paths)


def test_a_table_from_a_pipe(shardwright, small_bert):
    argv = shardwright.argv("tokenize", "-", model=small_bert)
    result = subprocess.run(argv, input=parquet(TABLE), stdout=subprocess.PIPE, check=True)
    assert [json.loads(line) for line in result.stdout.splitlines()] == ROWS


def test_columns_that_are_not_used(shardwright, small_bert, read, save):
    texts = ['ba "be"\n\\ bi', None, "bo é\0 bu"]
    others = {
        "image": [{"bytes": b"\xff", "path": None}] * 3,
        "raw": [b"\xff"] * 3,
        "score": [float("nan"), float("inf"), None],
        "when": pa.array([2**62] * 3, pa.timestamp("ns", "Mars/Olympus")),
        "price": [decimal.Decimal("1.5")] * 3,
        "nested": [[{"day": datetime.date(2020, 1, 1), "raw": b"\xff"}, None], None, []],
        "map": pa.array([[(1, "a")], None, []], pa.map_(pa.int8(), pa.string())),
        "vector": pa.array([[1, 2]] * 3, pa.list_(pa.int8(), 2)).cast(pa.list_(pa.float16(), 2)),
    }
    table = pa.table({"text": pa.array(texts).dictionary_encode(), **others})
    expected = read(save("a.jsonl", json.dumps([{"text": text} for text in texts]).encode()))
    paths = [save("a.parquet", parquet(table)), save("a.arrow", arrow(table, rows=2))]
    assert read(*paths) == expected * 2
    said = shardwright("eval", model=small_bert, data=paths[0]).stderr
    assert "passed over " + ", ".join(f'"{name}"' for name in others) in said


def test_nested_cells_are_as_they_were_before_the_table(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "src/data/helper")
    from shardwright_helper.cells import values_of

    call = {"name": "f", "arguments": {"x": 1}}
    chats = [
        [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [call]}],
        None,
        [],
        [{"role": "assistant", "tool_calls": [{"name": "g", "arguments": {"y": [None, 2.5]}}]}],
    ]
    assert values_of(pa.array(chats)) == chats
    assert values_of(pa.array(chats).slice(3)) == chats[3:]
    maps = [{"a": 1}, None, {"b": None, "c": 3}]
    assert values_of(pa.array(maps, pa.map_(pa.string(), pa.int8())).slice(1)) == maps[1:]
    assert values_of(pa.array([json.dumps(call), None], pa.json_())) == [call, None]


def damaged_page():
    table = pa.table({"text": ["ba"] * 300 + ["be"] * 300})
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    return parquet(table, row_group_size=300, **options).replace(b"be\2", b"bi\2", 1)


NOT_UTF8 = pa.table({"text": pa.array([b"ba"] * 299 + [b"\xff"]).view(pa.string())})
BAD_TABLES = {
    "cut off": ("a.parquet", parquet(TABLE)[:-9], ": the Parquet file is cut off"),
    "cut to its first word": ("a.parquet", b"PAR1", ": the Parquet file is cut off"),
    "damaged": ("a.parquet", damaged_page(), ", row 301: the Parquet file is cut off or damaged"),
    "cut in a batch": ("a.arrow", arrow(TABLE)[:-99], ", row 601: the Arrow file is cut off"),
    "cut after a batch": ("a.arrow", arrow(TABLE)[:-8], ", row 701: the Arrow file is cut off"),
    "joined": ("a.arrow", arrow(TABLE) * 2, ", row 701: the Arrow file is cut off or damaged"),
    "no index": ("a.arrow", arrow(TABLE, pa.ipc.new_file)[:-9], ": the Arrow file is cut off"),
    "no rows": ("a.parquet", parquet(TABLE[:0]), " is empty"),
    "bad record": ("a.parquet", parquet(pa.table({"input_ids": [*ROWS, []]})), ", row 701: "),
    "not UTF-8": ("a.parquet", parquet(NOT_UTF8), ", row 300: a cell is not valid UTF-8"),
    "bytes": ("a.parquet", parquet(pa.table({"text": [b"ba"]})), ', row 1: "text" must be a'),
    "twice": ("a.arrow", arrow(pa.table([["a"], ["b"]], ["text"] * 2)), ": several columns"),
    "pointer": ("a.parquet", b"version https://git-lfs", ": the file is a Git LFS pointer"),
}


@pytest.mark.parametrize("case", BAD_TABLES)
def test_bad_tables(refusal, save, case):
    name, content, cause = BAD_TABLES[case]
    path = save(name, content)
    assert refusal(path).startswith(f"{path}{cause}")


def test_a_saved_data_set(read, refusal, tmp_path):
    folder = tmp_path / "saved"
    datasets.Dataset(TABLE).save_to_disk(folder, num_shards=3)
    datasets.Dataset(TABLE[:9]).save_to_disk(folder, num_shards=2)
    datasets.load_from_disk(folder).map(lambda row: {"input_ids": [1]})
    assert len(list(folder.glob("*.arrow"))) == 6
    assert read(folder) == ROWS[:9]
    (folder / "data-00001-of-00002.arrow").unlink()
    assert "data-00001-of-00002.arrow, which state.json lists" in refusal(folder)


def test_saved_splits(shardwright, small_bert, read, refusal, tmp_path):
    sizes = {"train": 9, "test": 5, "validation": 4, "unsupervised": 3}
    splits = {name: datasets.Dataset(TABLE[:size]) for name, size in sizes.items()}
    folder = tmp_path / "saved"
    datasets.DatasetDict(splits).save_to_disk(folder)
    settings = {"model": small_bert, "out": tmp_path / "out", "steps": 1, "batch_size": 4}
    said = shardwright("train", data=folder, eval_data=folder, ranks=2, **settings).stderr
    assert "\nData    9 samples" in said and said.count("took the train split") == 1
    assert "\nEval    4 samples" in said and said.count("took the validation split") == 1
    assert read(folder / "test") == ROWS[:5]

    datasets.DatasetDict(en=splits["train"], fr=splits["test"]).save_to_disk(tmp_path / "other")
    assert "has several splits" in refusal(tmp_path / "other")


def test_a_repository_of_the_hub(shardwright, small_bert, read, save, tmp_path):
    save("README.md", b"ba")
    save("LICENSE.txt", b"ba")
    save("data/train-00001-of-00002.parquet", parquet(TABLE[3:9]))
    save("data/train-00000-of-00002.parquet", parquet(TABLE[:3]))
    save("data/test-00000-of-00001.parquet", parquet(TABLE[9:]))
    assert read(tmp_path) == ROWS[:9]
    assert shardwright.json("eval", model=small_bert, data=tmp_path)["samples"] == len(ROWS) - 9


@pytest.fixture
def train_on_folder(shardwright, small_bert, save, tmp_path):
    """Saves as many rows under each name as it is given, and gives what a run on them says."""

    def run(sizes, eval_data="data"):
        for name, size in sizes.items():
            lines = "".join(json.dumps({"input_ids": row}) + "\n" for row in ROWS[:size])
            is_table = name.endswith(".parquet")
            save(f"data/{name}", parquet(TABLE[:size]) if is_table else lines.encode())
        data = {"data": tmp_path / "data", "eval_data": tmp_path / eval_data}
        return shardwright("train", model=small_bert, out=tmp_path / "out", steps=1, **data).stderr

    return run


def test_splits_that_were_published_apart(train_on_folder):
    said = train_on_folder({"train/train-00000.parquet": 4, "test/train-00000.parquet": 3})
    assert "\nData    4 samples" in said and "\nEval    3 samples" in said


def test_a_folders_name_does_not_override_files_that_name_splits(train_on_folder):
    said = train_on_folder({"dev/train.parquet": 4, "prod/train.parquet": 2, "dev/test.parquet": 3})
    assert "\nData    6 samples" in said and "\nEval    3 samples" in said


def test_a_train_split_alone_is_not_held_out(train_on_folder):
    said = train_on_folder({"train-00000.parquet": 4, "train_1.parquet": 2})
    assert "so it is not held out" in said and "are both taken" not in said


def test_splits_that_share_a_word_get_a_warning(train_on_folder):
    said = train_on_folder({"train_sft-0.parquet": 4, "train_gen-0.parquet": 5, "test.parquet": 3})
    assert "train_sft-0.parquet are both taken for the train split" in said


def test_the_copy_of_a_held_out_file_is_held_out(train_on_folder):
    said = train_on_folder({"a.parquet": 4, "b.parquet": 3, "b.jsonl": 3}, "data/b.parquet")
    assert "b.jsonl: left out of --data" in said and "\nData    4 samples" in said


def test_packing_makes_no_data_of_other_files(shardwright, small_bert, save, tmp_path):
    for name in ["a.txt.xz", "b.xz", "c.00.xz", "old.log.xz", "README.txt.xz", "LICENSE.xz"]:
        save(name, lzma.compress(b"ba"))
    result = shardwright("tokenize", tmp_path, model=small_bert)
    assert len(result.stdout.splitlines()) == 3
    assert "old.log.xz" in result.stderr and "LICENSE.xz, README.txt.xz" in result.stderr


def test_the_names_of_classes_keep_their_order(shardwright, small_bert, tmp_path):
    names = ["positive", "neutral", "negative"]
    label = datasets.ClassLabel(names=names)
    texts = datasets.Dataset.from_dict({"text": ["ba", "be"], "label": [2, 0]})
    texts.cast_column("label", label).to_parquet(tmp_path / "texts.parquet")
    words = datasets.Dataset.from_dict({"tokens": [["ba", "be"]] * 2, "ner_tags": [[2, 0]] * 2})
    words.cast_column("ner_tags", datasets.List(label)).save_to_disk(tmp_path / "words")
    [shard] = (tmp_path / "words").glob("*.arrow")  # the names are then in dataset_info.json alone
    shard.write_bytes(arrow(words.data.table.replace_schema_metadata()))

    for data, task in [("texts.parquet", "classification"), ("words", "token-classification")]:
        out = tmp_path / task
        shardwright("train", model=small_bert, data=tmp_path / data, task=task, out=out, steps=1)
        config = json.loads((out / "model/config.json").read_text())
        assert config["id2label"] == {str(index): name for index, name in enumerate(names)}


def test_classes_that_are_renamed_beside_a_cached_table(shardwright, small_bert, save, tmp_path):
    table = pa.table({"text": ["ba", "be"], "label": [1, 0], "id": ["x" * 2**20, ""]})
    run = {"model": small_bert, "data": save("a.arrow", arrow(table)), "task": "classification"}
    run |= {"cache_dir": tmp_path / "cache", "out": tmp_path / "out", "overwrite": True, "steps": 1}
    for names in [["bad", "good"], ["good", "bad"]]:
        features = {"label": {"_type": "ClassLabel", "names": names}}
        save("dataset_info.json", json.dumps({"features": features}).encode())
        assert "the tokens are kept in" in shardwright("train", **run).stderr
        config = json.loads((tmp_path / "out/model/config.json").read_text())
        assert list(config["id2label"].values()) == names


def test_chats_give_what_their_json_does(shardwright, small_bert, save, tmp_path):
    model = shutil.copytree(small_bert, tmp_path / "model")
    make_llama(model, models.VOCAB_SIZE)
    turns = (
        "{% for turn in messages %}{{ 'bo' if 'name' in turn }} {{ turn.content }} . {% endfor %}"
    )
    settings = {"model": model, "chat_template": save("a.jinja", turns.encode())}
    answer = {"role": "assistant", "content": "be"}
    chats = [
        {"messages": [{"role": "user", "content": "ba"} | more, answer]}
        for more in [{}, {"name": "x"}]
    ]
    paths = [
        models.write_records(tmp_path / "a.jsonl", chats),
        save("a.parquet", parquet(pa.Table.from_pylist(chats))),
        tmp_path / "saved",
    ]
    as_json = datasets.Features(messages=datasets.List(datasets.Json()))
    datasets.Dataset.from_list(chats, as_json).save_to_disk(paths[2])
    lines = shardwright("tokenize", *paths, **settings).stdout.splitlines()
    assert lines == lines[:2] * 3 and lines[0] != lines[1]

    chats[1]["messages"][0]["role"] = "narrator"
    path = save("bad.parquet", parquet(pa.Table.from_pylist(chats)))
    assert shardwright.error("tokenize", path, **settings).startswith(f"{path}, row 2: ")


def test_the_message_gives_what_installs_the_packages(refusal, read, save, tmp_path):
    path = save("a.parquet", parquet(TABLE))
    bare = {"SHARDWRIGHT_PYTHON": "", "PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    own = tmp_path / "shardwright/helper"
    advice = f"python3 -m venv '{own}' && '{own}/bin/pip' install jinja2 pyarrow"
    assert refusal(path, env=bare).endswith(f"apt-get install python3-venv && {advice}")
    assert read(save("a.txt.zst", zstd(b"ba")), env=bare) == [[2, 5, 3]]

    venv.create(own, symlinks=True)
    assert refusal(path, env=bare).endswith(f"package pyarrow; run: {advice}")
    chosen = refusal(path, env={"SHARDWRIGHT_PYTHON": f"{own}/bin/python"})
    assert chosen.endswith(f"run: '{own}/bin/python' -m pip install jinja2 pyarrow")
    assert "SHARDWRIGHT_PYTHON is absent" in refusal(path, env={"SHARDWRIGHT_PYTHON": "absent"})


def test_nothing_is_imported_from_the_current_folder(read, save, tmp_path):
    for name in ["pyarrow", "json", "struct", "shardwright_helper"]:
        save(f"{name}.py", b"raise SystemExit(9)")
    save("a.parquet", parquet(TABLE))
    assert read("a.parquet", cwd=tmp_path, env={"PYTHONPATH": ":"}) == ROWS


def test_a_stuck_helper_ends_with_a_killed_command(shardwright, small_bert, save, tmp_path):
    """It holds a pipe open for as long as it lives."""
    os.mkfifo(pipe := tmp_path / "pipe")
    stuck = f"import os\nos.write(os.open('{pipe}', os.O_WRONLY), b'.')\n9 ** 9 ** 9"
    env = os.environ | {"PYTHONPATH": str(save("modules/pyarrow.py", stuck.encode()).parent)}
    argv = shardwright.argv("tokenize", save("a.parquet", parquet(TABLE)), model=small_bert)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as life:
        with subprocess.Popen(argv, env=env) as command:
            has_started = select.select([life], [], [], TIMEOUT_S)[0] and life.read(1) == b"."
            command.kill()
        assert has_started
        assert select.select([life], [], [], TIMEOUT_S)[0] and life.read(1) == b""


PACKERS = {"gz": gzip.compress, "zst": zstd, "xz": lambda content: lzma.compress(content, preset=0)}


@pytest.mark.parametrize("ending", PACKERS)
def test_packed_files(read, refusal, save, ending):
    pack, rng = PACKERS[ending], random.Random(0)
    rows = "".join(f"{rng.randbytes(400).hex()},{rng.choice(models.WORDS)}\n" for _ in range(999))
    plain = f"id,text\n{rows}".encode()
    whole = pack(plain[: 2**18]) + pack(b"") + pack(plain[2**18 :])
    path = save(f"folder/a.csv.{ending}", whole)
    assert read(path.parent) == read(save("a.csv", plain))

    for content in [whole[:-1], whole[: len(whole) // 2], whole[:7], whole + whole[:9]]:
        assert refusal(save(path, content)).endswith("data is cut off")
    if ending != "gz":
        assert refusal(save(path, whole + b"more, and not packed")).endswith("data is damaged")


@pytest.mark.parametrize("surplus", [b"\n", b"\0\0signed", b"\x1f, and no gzip"])
def test_what_follows_gzip_data_is_left_out_with_a_warning(shardwright, small_bert, save, surplus):
    path = save("a.txt.gz", gzip.compress(b"ba") + surplus)
    result = shardwright("tokenize", path, model=small_bert)
    assert json.loads(result.stdout) == [2, 5, 3]
    assert result.stderr == f"warning: {path}: left out the bytes that follow its gzip data\n"


def test_zstd_may_start_with_a_frame_to_skip(read, save):
    assert read(save("a.zst", b"\x50\x2a\x4d\x18\1\0\0\0." + zstd(b"ba"))) == [[2, 5, 3]]


def test_windows_past_the_limit(refusal, save):
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([(29 - 10) << 3]) + b"\x11\0\0ba"
    assert "limit of 256 MiB" in refusal(save("a.zst", frame))
    packed = bytearray(PACKERS["xz"](b"ba"))
    packed[16] = 40  # the block's dictionary, which its header's checksum covers
    packed[20:24] = struct.pack("<I", zlib.crc32(packed[12:20]))
    assert "limit of 256 MiB" in refusal(save("a.xz", packed))


@pytest.mark.parametrize("unit, count", [("line", 3), ("paragraph", 2), ("file", 1)])
def test_records_of_packed_text(shardwright, small_bert, save, tmp_path, unit, count):
    save("data/a.txt.zst", zstd(b"ba\nbe\n\nbi\n"))
    settings = {"data": tmp_path / "data/*", "records": unit}
    assert shardwright.json("eval", model=small_bert, **settings)["samples"] == count
    run = {"model": "bert-tiny", "out": tmp_path / "out", "steps": 1, "no_checkpoints": True}
    said = shardwright("train", eval_data=tmp_path / "data", **settings, **run).stderr
    assert f"\nData    {count} sample" in said and f"\nEval    {count} sample" in said


def make_llama(folder, vocab_size):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=vocab_size, num_hidden_layers=1, **sizes))
    return model.eval(), models.save_model(model, folder)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_llama(tmp_path_factory.mktemp("llama"), 400)


def id_file(ids, code="H", header=()):
    start = struct.pack("<256i", *header, len(ids), *[0] * 253) if header else b""
    return start + struct.pack(f"<{len(ids)}{code}", *ids)


GPT2, LLAMA3 = (20240520, 1), (20240801, 7)
ID_FORMS = [("H", ()), ("I", ()), ("H", GPT2), ("I", LLAMA3)]


@pytest.mark.parametrize("code, header", ID_FORMS)
def test_files_of_ids(read, save, code, header):
    rng = random.Random(0)
    ids = [0, 264, *(rng.randrange(50257 if code == "H" else 128256) for _ in range(140_000))]
    content = id_file(ids, code, header)
    for path in [save("a.bin", content), save("a.bin.zst", zstd(content))]:
        assert [each for run in read(path) for each in run] == ids


def test_ids_are_cut_into_samples(shardwright, llama, save, tmp_path):
    model, folder = llama
    ids = [random.Random(index).randrange(400) for index in range(8300)]
    save("ids/web_val_0.bin", id_file(ids[:8200], header=GPT2))
    save("ids/web_val_1.bin", id_file(ids[8200:]))
    save("ids/web_train_0.bin", id_file(ids[:99]))
    flags = {"seq_len": 50, "precision": "fp32", "ranks": 2}
    result = shardwright.json("eval", model=folder, data=tmp_path / "ids", **flags)
    samples = torch.tensor(ids).view(-1, 50)
    assert (result["samples"], result["labels"]) == (166, 166 * 49)
    assert result["loss"] == pytest.approx(model(samples, labels=samples).loss.item(), rel=1e-5)


def pytorch_file(**options):
    torch.save({"weight": torch.zeros(9)}, file := io.BytesIO(), **options)
    return file.getvalue()


BAD_IDS = {
    "other tokenizer": (id_file([1] * 8192 + [400]), ", from token 8193: the id 400 is outside"),
    "odd size": (id_file([1, 2, 3]) + b"\0", ": the file is cut off"),
    "cut off": (id_file([1, 2, 3], header=GPT2)[:-2], ": the file is cut off: its header gives 3"),
    "cut header": (id_file([1], header=GPT2)[:99], ": the file is cut off in its header"),
    "llm.c's model": (id_file([1, 2], header=(20240326, 3)), ": the header (20240326, version 3)"),
    "PyTorch's": (pytorch_file(), ": the file is a zip archive"),
    "older": (pytorch_file(_use_new_zipfile_serialization=False), ": the file is a model's"),
    "bare bfloat16": (id_file([0x3C23, 0xBD10] * 4096), ": the file is binary, and its numbers"),
    "empty": (b"", " is empty"),
}


@pytest.mark.parametrize("case", BAD_IDS)
def test_bad_files_of_ids(shardwright, llama, save, case):
    content, cause = BAD_IDS[case]
    path = save("a.bin", content)
    assert shardwright.error("eval", model=llama[1], data=path).startswith(f"{path}{cause}")


def test_ids_that_cannot_be_for_the_model(shardwright, small_bert, save, tmp_path):
    path = save("a.bin", id_file([5, 6, 7]))
    assert "continues text" in shardwright.error("eval", model=small_bert, data=path)
    _, wide = make_llama(tmp_path / "wide", 2**16 + 1)
    assert "ids of 16 bits" in shardwright.error("eval", model=wide, data=path)
