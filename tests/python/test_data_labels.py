"""A classifier's samples are those that transformers' example scripts make."""

import json
import random
import shutil

import pytest

from support import models

SEQ_LEN = 12


@pytest.fixture(scope="module")
def tokenizer(small_bert):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(small_bert)


@pytest.fixture
def samples(shardwright, small_bert):
    def run(*paths, task="classification", **flags):
        flags = {"labels": True, "model": small_bert, "task": task, "seq_len": SEQ_LEN, **flags}
        return list(map(json.loads, shardwright("tokenize", *paths, **flags).stdout.splitlines()))

    return run


@pytest.mark.parametrize("seq_len", [SEQ_LEN, SEQ_LEN + 1])
def test_pairs_are_cut_as_in_transformers(samples, tokenizer, tmp_path, seq_len):
    lengths = [(first, second) for first in range(1, 17) for second in range(17)]
    firsts = [" ".join(models.WORDS[:first]) for first, _ in lengths]
    seconds = [" ".join(models.WORDS[20 : 20 + second]) for _, second in lengths]
    records = [
        {"sentence1": first, "sentence2": second, "label": index % 3}
        for index, (first, second) in enumerate(zip(firsts, seconds, strict=True))
    ]
    ours = samples(models.write_records(tmp_path / "a.jsonl", records), seq_len=seq_len)
    theirs = tokenizer(firsts, seconds, truncation=True, max_length=seq_len)
    assert [sample["input_ids"] for sample in ours] == theirs["input_ids"]
    assert [sample["token_type_ids"] for sample in ours] == theirs["token_type_ids"]
    assert [sample["labels"] for sample in ours] == [record["label"] for record in records]


@pytest.mark.parametrize("form", ["json", "csv", "parquet"])
def test_tags_go_on_the_first_piece_of_a_word(samples, tokenizer, tmp_path, form):
    import pandas

    draw = random.Random(0)
    names = ["B-LOC", "I-LOC", "O"]
    odd_words = ["ba.be", "it's", '"', "\u200b", "é", "bo bu"]
    words = [draw.choices(models.WORDS[:6] + odd_words, k=draw.randint(2, 9)) for _ in range(40)]
    tags = [draw.choices(names, k=len(sentence)) for sentence in words]
    table, path = pandas.DataFrame({"tokens": words, "ner_tags": tags}), tmp_path / f"a.{form}"
    getattr(table, f"to_{form}")(path, **({"orient": "records"} if form == "json" else {}))

    encoded = tokenizer(words, is_split_into_words=True, truncation=True, max_length=SEQ_LEN)
    expected = []
    for index, ids in enumerate(encoded["input_ids"]):
        places = encoded.word_ids(index)
        labels = [
            models.NO_LABEL if word in (None, before) else names.index(tags[index][word])
            for before, word in zip([None, *places], places, strict=False)
        ]
        expected.append({"input_ids": ids, "labels": labels})
    assert samples(path, task="token-classification") == expected


def test_a_schema_names_the_classes(samples, shardwright, small_bert, tmp_path):
    from datasets import ClassLabel, Dataset, Features, Value

    def write(name, names, labels):
        features = Features({"text": Value("string"), "label": ClassLabel(names=names)})
        columns = {"text": ["ba"] * len(labels), "label": labels}
        Dataset.from_dict(columns, features=features).to_parquet(tmp_path / name)
        return tmp_path / name

    first = write("a.parquet", ["yes", "no", "unused"], [1, -1, 0])
    reordered = write("b.parquet", ["no", "yes"], [0, 1])
    by_name = models.write_records(tmp_path / "c.jsonl", [{"text": "ba", "label": "unused"}])
    assert [sample["labels"] for sample in samples(first, reordered, by_name)] == [1, 0, 1, 0, 2]

    other = write("d.parquet", ["yes", "maybe"], [0, 1])
    flags = {"labels": True, "model": small_bert, "task": "classification"}
    message = shardwright.error("tokenize", first, other, **flags)
    assert 'd.parquet, row 2: the label "maybe" is unknown' in message


@pytest.mark.parametrize(
    ("task", "record"),
    [
        ("classification", {"premise": "zebra", "hypothesis": "yak"}),
        ("token-classification", {"tokens": ["zebra", "yak"]}),
    ],
)
def test_a_preset_learns_the_words_and_not_the_labels(shardwright, tmp_path, task, record):
    labels = [[name] * 2 if "tokens" in record else name for name in ["odd", "off"] * 4]
    path = models.write_records(tmp_path / "a.jsonl", [record | {"label": x} for x in labels])
    shardwright("train", model="bert-tiny", task=task, data=path, steps=1, out=tmp_path / "run")
    vocabulary = (tmp_path / "run/model/vocab.txt").read_text().split()
    assert {"zebra", "yak"} <= set(vocabulary) and "odd" not in vocabulary


def test_texts_and_ids_must_agree_on_what_a_number_means(
    shardwright, samples, small_bert, tmp_path
):
    ids = models.write_records(tmp_path / "ids.jsonl", [{"input_ids": [2, 3], "label": 1}])
    texts = models.write_records(tmp_path / "texts.jsonl", [{"text": "ba", "label": 0}])
    assert [sample["labels"] for sample in samples(ids, texts)] == [1, 0]
    models.write_records(texts, [{"text": "ba", "label": 2}])
    flags = {"labels": True, "model": small_bert, "task": "classification"}
    assert "number the classes from 0" in shardwright.error("tokenize", ids, texts, **flags)


def test_a_config_makes_a_regression_of_whole_numbers(samples, small_bert, tmp_path):
    path = models.write_records(tmp_path / "a.jsonl", [{"text": "ba", "label": n} for n in (9, 4)])
    assert [sample["labels"] for sample in samples(path)] == [1, 0]
    model = shutil.copytree(small_bert, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"num_labels": 1}))
    assert [sample["labels"] for sample in samples(path, model=model)] == [9, 4]
