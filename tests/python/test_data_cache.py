"""Tokens are made once, and made again when anything that they depend on changes."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import models

KEPT = "the tokens are kept in"
DAY_S = 86400


@pytest.fixture
def corpus(tmp_path):
    """Large enough to be cached and quick to evaluate, since most of it is a column not used."""
    lines = models.write_text(tmp_path / "lines", 20, max_words=60).read_text().splitlines()
    rows = [f"{line},{'x' * 60_000}\n" for line in [*lines, ""]]
    path = tmp_path / "corpus.csv"
    path.write_text("A title\ntext,other\n" + "".join(rows))
    return path


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def evaluate(shardwright, small_bert, corpus, cache):
    usual = {"model": small_bert, "data": corpus, "cache_dir": cache, "threads": 1}
    return lambda **settings: shardwright("eval", **usual | settings)


def test_a_second_run_reads_the_cache_and_says_the_same(evaluate, corpus, cache):
    first = evaluate(ranks=3)
    (entry,) = cache.iterdir()
    inode = entry.stat().st_ino
    second = evaluate()
    assert (
        first.stdout
        == second.stdout
        == evaluate(data="-", stdin=corpus.read_text(), data_format="csv").stdout
    )
    assert first.stderr.count(KEPT) == 1 and KEPT not in second.stderr
    assert entry.stat().st_ino == inode
    for said in [first.stderr, second.stderr]:
        for part in ["left out 1 row above", "40 tokens, and split", "1 record was left out"]:
            assert said.count(part) == 1
        assert said.count('passed over "other"') == 1


def test_the_summary_and_warnings_come_from_the_cache(
    shardwright, small_bert, corpus, cache, tmp_path
):
    corpus.write_text(corpus.read_text().replace("other", "label", 1))
    usual = {"model": small_bert, "data": corpus, "cache_dir": cache, "steps": 1, "overwrite": True}
    for ranks in [1, 2]:
        said = shardwright("train", **usual, out=tmp_path / "out", ranks=ranks).stderr
        assert (KEPT in said) == (ranks == 1)
        assert "\nTask    masked-lm\n" in said
        assert '\nColumns used "text"; passed over "label"\n' in said
        assert said.count('nothing is learned from "label"') == 1


def test_another_kind_of_record(evaluate, corpus):
    corpus.write_text("ba be\nbi\n\nbo" + " " * 2**20)
    units = ["line", "paragraph", "file"]
    results = [evaluate(data_format="text", records=unit).stdout for unit in units]
    assert [json.loads(result)["samples"] for result in results] == [3, 2, 1]


def test_an_edit_that_keeps_size_and_time(evaluate, corpus, cache):
    before, times = evaluate().stdout, corpus.stat()
    with corpus.open("r+b") as file:
        file.seek(len("A title\ntext,other\n"))
        file.write(b". . . . .")
    os.utime(corpus, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert evaluate().stdout != before
    assert len(list(cache.iterdir())) == 1


def test_a_file_added_to_a_folder(evaluate, corpus, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    corpus.rename(folder / corpus.name)
    before = json.loads(evaluate(data=folder).stdout)["samples"]
    (folder / "more.txt").write_text("ba be")
    assert json.loads(evaluate(data=folder).stdout)["samples"] == before + 1


def test_another_tokenizer_or_option(evaluate, small_bert, tmp_path):
    model = shutil.copytree(small_bert, tmp_path / "model")
    results = [evaluate(model=model).stdout]
    spec = json.loads((model / "tokenizer.json").read_text())
    spec["model"]["vocab"] = dict(
        zip(models.SPECIAL_TOKENS + models.WORDS[::-1], range(models.VOCAB_SIZE), strict=True)
    )
    (model / "tokenizer.json").write_text(json.dumps(spec))
    for change in [{"model": model}, {"seq_len": 16}, {"text_column": "other"}]:
        results.append(evaluate(**change).stdout)
    assert len(set(results)) == 4


@pytest.mark.parametrize("kept_share", [0, 0.5])
def test_a_damaged_entry(evaluate, cache, kept_share):
    expected = evaluate().stdout
    (entry,) = cache.iterdir()
    os.truncate(entry, int(entry.stat().st_size * kept_share))
    result = evaluate()
    assert result.stdout == expected and "damaged; tokenizing again" in result.stderr


def test_runs_at_once_tokenize_once(evaluate, cache):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda ranks: evaluate(ranks=ranks), [1, 2, 1, 2]))
    assert len({result.stdout for result in results}) == 1
    assert sum(KEPT in result.stderr for result in results) == 1
    assert len(list(cache.iterdir())) == 1


def test_ranks_wait_for_another_run_past_their_timeout(
    shardwright, evaluate, small_bert, corpus, cache
):
    expected = evaluate().stdout
    (entry,) = cache.iterdir()
    entry.unlink()
    argv = shardwright.argv(
        "eval", model=small_bert, data=corpus, cache_dir=cache, ranks=2, timeout=3
    )
    with (cache / f"{entry.name[:16]}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert "waiting for another process" in run.stderr.readline()
        time.sleep(3.5)
    assert run.communicate()[0] == expected


def test_a_first_rank_waits_for_one_that_has_its_own_copy(
    shardwright, evaluate, small_bert, corpus, cache, tmp_path
):
    for rank in "01":
        (tmp_path / rank).mkdir()
        shutil.copy(corpus, tmp_path / rank)
    expected = evaluate(data=tmp_path / "1" / corpus.name).stdout
    (entry,) = cache.iterdir()
    entry.unlink()
    script = 'cd $SHARDWRIGHT_RANK; exec "$@"'
    launcher = [shardwright.path, "run", "-n", "2", "--", "sh", "-c", script, "sh"]
    settings = {"model": small_bert, "data": corpus.name, "cache_dir": cache, "timeout": 3}
    argv = shardwright.argv("eval", launcher=launcher, **settings)
    with (cache / f"{entry.name[:16]}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = subprocess.Popen(
            argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=tmp_path
        )
        assert KEPT in run.stderr.readline()
        time.sleep(3.5)
    assert run.communicate()[0] == expected


def test_what_is_removed(evaluate, corpus, cache):
    evaluate()
    (replaced,) = cache.iterdir()
    left_by_a_kill = cache / f"{replaced.name}.tmp-1-0"
    idle, in_use, recent = (cache / f"{digit * 16}-{digit * 16}.tokens" for digit in "123")
    foreign = cache / "notes.tokens"
    for path in [left_by_a_kill, idle, in_use, recent, foreign]:
        path.touch()
    for path in [idle, in_use, foreign]:
        os.utime(path, (0, time.time() - 31 * DAY_S))
    corpus.touch()
    with in_use.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        evaluate()
    assert [path.exists() for path in [replaced, left_by_a_kill, idle]] == [False] * 3
    assert [path.exists() for path in [in_use, recent, foreign]] == [True] * 3


def test_a_cache_that_cannot_be_written(evaluate, corpus):
    assert "--cache-dir" in evaluate(cache_dir=corpus / "cache", status=1).stderr
    result = evaluate(cache_dir=None, env={"XDG_CACHE_HOME": str(corpus)})
    assert result.stdout == evaluate().stdout and "not kept" in result.stderr


def test_bad_data_leaves_nothing(evaluate, corpus, cache):
    corpus.write_text(corpus.read_text() + "a,b,c\n")
    assert f"{corpus}, line 24" in evaluate(ranks=2, status=2).stderr
    assert not list(cache.iterdir())


@pytest.mark.parametrize("kind", ["cached", "unwritable", "small", "preset"])
def test_one_rank_of_a_host_reads_the_data(traced, small_bert, corpus, cache, tmp_path, kind):
    folder = tmp_path / "folder"
    folder.mkdir()
    if kind in ["cached", "unwritable"]:
        corpus.rename(folder / "a.csv")
    else:
        models.write_text(folder / "a.txt", 20)
    model = "bert-tiny" if kind == "preset" else small_bert
    settings = {"model": model, "data": folder, "cache_dir": cache, "ranks": 3, "threads": 1}
    if kind == "unwritable":
        settings |= {"cache_dir": None, "env": {"XDG_CACHE_HOME": str(folder / "a.csv")}}
    calls = traced("getdents64,openat,pread64", "eval", **settings, seq_len=32)

    def count_threads(pattern):
        return sum(bool(re.search(pattern, text)) for text in calls)

    assert count_threads(rf"getdents64\(\d+<{re.escape(str(folder))}>") == 1
    assert count_threads(r"openat.*/a\.(csv|txt)\"") == 1
    assert count_threads(r"\.tokens" if kind == "cached" else "shardwright-scratch") == 3
    assert count_threads(r"pread64.*model\.safetensors>.*, 8, 0\)") == (kind != "preset")
