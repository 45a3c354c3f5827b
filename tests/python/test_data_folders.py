"""A folder of data gives neither held-out files, nor what runs write, nor its licence."""

import gzip
import json
import lzma
import subprocess

import pytest

from support import models
from support.command import weights_digest


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / "corpus"
    folder.mkdir()
    models.write_text(folder / "train.txt", 20)
    return folder


@pytest.fixture
def train(shardwright, small_bert, tmp_path):
    usual = {"model": small_bert, "out": tmp_path / "out", "steps": 2, "batch_size": 4}
    return lambda **settings: shardwright("train", **usual | settings).stderr


@pytest.mark.parametrize("form", ["file", "link", "folder", "named twice"])
def test_held_out_files_are_left_out(train, corpus, tmp_path, form):
    (corpus / "sub").mkdir()
    held_out = models.write_text(corpus / "sub/test.txt", 7, seed=1)
    (tmp_path / "link.txt").hardlink_to(held_out)
    data = [corpus / "train.txt", held_out] if form == "named twice" else corpus
    eval_data = {"link": tmp_path / "link.txt", "folder": corpus / "sub"}.get(form, held_out)
    said = train(data=data, eval_data=eval_data, ranks=2)
    assert said.count(f"{held_out}: left out of --data") == 1
    assert "\nData    20 samples" in said and "\nEval    7 samples" in said


@pytest.mark.parametrize("name", ["held.txt", "held.txt.gz", "held.txt.xz"])
def test_a_held_out_file_that_is_also_there_packed(train, corpus, name):
    text = models.write_text(corpus / "held.txt", 7, seed=1).read_bytes()
    (corpus / "held.txt.gz").write_bytes(gzip.compress(text))
    (corpus / "held.txt.xz").write_bytes(lzma.compress(text))
    assert "\nData    20 samples" in train(data=corpus, eval_data=corpus / name)


@pytest.mark.parametrize(("name", "data"), [("train.gz", "."), ("train.txt.gz", "train.txt")])
def test_a_like_name_is_not_always_a_copy(train, corpus, name, data):
    (corpus / name).write_bytes(gzip.compress(b"ba be\n"))
    said = train(data=corpus / data, eval_data=corpus / name)
    assert "\nData    20 samples" in said and "--eval-data" not in said


def test_a_preset_learns_no_word_from_held_out_files(train, corpus, tmp_path):
    (corpus / "test.txt").write_text("qqq qqq qqq\n" * 9)
    train(model="bert-tiny", data=corpus, eval_data=corpus / "test.txt", no_checkpoints=True)
    vocabulary = (tmp_path / "out/model/vocab.txt").read_text()
    assert "ba\n" in vocabulary and "q" not in vocabulary


def test_evaluation_on_all_of_the_training_data(train, corpus):
    said = train(data=corpus, eval_data=corpus / "train.txt")
    assert "so it is not held out" in said and "\nData    20 samples" in said


@pytest.mark.parametrize("out", ["run", "."])
def test_a_run_inside_its_data(shardwright, small_bert, train, corpus, tmp_path, out):
    train(data=corpus / "train.txt")
    inside = {"data": corpus, "out": corpus / out, "trace": corpus / "trace.json", "resume": True}
    train(**inside, stop_after=1)
    assert "left out what a run writes" in train(**inside)
    assert weights_digest(corpus / out) == weights_digest(tmp_path / "out")

    (corpus / "trace.json").unlink()
    with (corpus / "log.txt").open("w") as log:
        log.write("ba be\n")
        log.flush()
        argv = shardwright.argv("eval", model=small_bert, data=corpus)
        result = subprocess.run(argv, stdout=subprocess.PIPE, stderr=log, check=True)
    assert json.loads(result.stdout)["samples"] == 20


def test_a_cache_inside_the_data(shardwright, small_bert, corpus):
    (corpus / "large").write_text("ba" + " " * 2**20)
    settings = {"data": corpus, "data_format": "text", "cache_dir": corpus / "cache"}
    first, second = (shardwright.json("eval", model=small_bert, **settings) for _ in range(2))
    assert first == second and first["samples"] == 21


def test_licences_and_readmes_are_left_out(shardwright, small_bert, corpus):
    (corpus / "LICENSE.txt").write_text("ba")
    (corpus / "dataset_info.json").write_text('{"description": "ba"}')
    (corpus / "license.csv").write_text("text\nba")
    result = shardwright("tokenize", corpus, model=small_bert)
    assert len(result.stdout.splitlines()) == 21
    assert "LICENSE.txt, dataset_info.json" in result.stderr
    (corpus / "train.txt").unlink()
    (corpus / "license.csv").unlink()
    assert "LICENSE.txt" in shardwright.error("tokenize", corpus, model=small_bert)
    assert shardwright.json("tokenize", corpus / "LICENSE.txt", model=small_bert) == [2, 5, 3]


@pytest.mark.parametrize("name, kind", [("a.avro", "Avro"), ("a.jsonl.bz2", "bzip2")])
def test_records_that_cannot_be_read(shardwright, small_bert, corpus, name, kind):
    (corpus / "data").mkdir()
    (corpus / "data" / name).write_bytes(b"\0")
    message = shardwright.error("tokenize", corpus, model=small_bert)
    assert message.startswith(f"{corpus}/data/{name} is ") and kind in message


@pytest.mark.parametrize("name", ["train.txt.zst", "train.parquet"])
def test_an_original_beside_its_readable_copy(shardwright, small_bert, corpus, name):
    (corpus / name).write_bytes(b"\0")
    for flags in [{}, {"data_format": "text"}]:
        result = shardwright("tokenize", corpus, model=small_bert, **flags)
        assert len(result.stdout.splitlines()) == 20 and name in result.stderr


def test_other_binaries_are_named(shardwright, small_bert, corpus):
    (corpus / "train.bin").write_bytes(b"\0")
    assert "train.bin" in shardwright("tokenize", corpus, model=small_bert).stderr
    (corpus / "train.txt").rename(corpus / "readme.txt")
    (corpus / "train.bin").rename(corpus / "train.npy")
    assert "NumPy" in shardwright.error("tokenize", corpus, model=small_bert)


def touch(folder, *names):
    """Files whose only token is their place among the names."""
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"input_ids": [index]}))


TREE = ["a.jsonl", "b.dat", "d/c.jsonl", "d/e/c.jsonl", "r[1]/x.jsonl", "r1/x.jsonl", ".h/y.jsonl"]


@pytest.mark.parametrize(
    "pattern, expected",
    [
        ("*.jsonl", [0]),
        ("[ba].*", [0, 1]),
        ("**/*.jsonl", [0, 2, 3, 5, 4]),
        ("**/**/c.json?", [2, 3]),
        ("**/*", [0, 1, 2, 3, 5, 4]),
        ("d/**", [2, 3]),
        ("?/", [2, 3]),
        ("*/*/*", [3]),
        (".*/*", [6]),
        ("r[1]/x.jsonl", [4]),
        ("r[1]/*", [4]),
        ("r[12]/*", [5]),
    ],
)
def test_patterns(shardwright, small_bert, tmp_path, pattern, expected):
    touch(tmp_path, *TREE, "README.md")
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    for given in [pattern, tmp_path / pattern] if pattern[-1] != "/" else [pattern]:
        result = shardwright("tokenize", given, model=small_bert, cwd=tmp_path)
        assert result.stdout.split() == [f"[{index}]" for index in expected]


@pytest.mark.parametrize("pattern", ["*.csv", "missing/*.txt"])
def test_a_pattern_must_match(shardwright, small_bert, corpus, pattern):
    message = shardwright.error("tokenize", corpus, corpus / pattern, model=small_bert)
    assert message == f"{corpus / pattern} matches no data file"


def test_patterns_leave_out_held_out_files_and_output(train, corpus):
    models.write_text(corpus / "test-1.txt", 7, seed=1)
    settings = {"data": corpus / "**/*", "eval_data": corpus / "test-*", "out": corpus / "run"}
    train(**settings, stop_after=1)
    said = train(**settings, resume=True, ranks=2)
    assert "\nData    20 samples" in said and "\nEval    7 samples" in said
    assert "read together" not in said


@pytest.mark.parametrize("paths", [["."], ["*.txt"], ["train.txt", "dev.txt"]])
def test_mixing_splits_gets_a_warning(shardwright, small_bert, corpus, paths):
    models.write_text(corpus / "dev.txt", 7)
    result = shardwright("tokenize", *paths, model=small_bert, cwd=corpus)
    assert len(result.stdout.splitlines()) == 27
    assert "warning" in result.stderr and "dev.txt is read together with" in result.stderr
