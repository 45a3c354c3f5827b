"""Which records are chats, and what samples they make."""

import csv
import json
import shutil

import pytest

from support import models

TEMPLATE = (
    "{% for turn in messages %}{% if turn.role == 'assistant' %}za "
    "{% generation %}{{ turn.content }} [SEP]{% endgeneration %} "
    "{% else %}{{ 'zi' if turn.role == 'user' else 'zu' }} {{ turn.content }} {% endif %}"
    "{% endfor %}{% if add_generation_prompt %}za {% endif %}"
)
SYSTEM = {"role": "system", "content": "bo"}
TURNS = [{"role": "user", "content": "ba be"}, {"role": "assistant", "content": "bi"}]
SHARED_TURNS = [{"from": "human", "value": "ba be"}, {"from": "gpt", "value": "bi"}]
ALPACA = {"instruction": "ba", "input": "be", "output": "bi"}


@pytest.fixture(scope="module")
def model(small_bert, tmp_path_factory):
    """A GPT-2 without weights, on the words of small_bert."""
    folder = tmp_path_factory.mktemp("chat")
    shutil.copy(small_bert / "tokenizer.json", folder)
    (folder / "tokenizer_config.json").write_text('{"eos_token": "[SEP]"}')
    sizes = {"vocab_size": models.VOCAB_SIZE, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = {"model_type": "gpt2", "n_positions": 16, "eos_token_id": 3, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def expect(small_bert):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(small_bert)

    def run(turns):
        chat = tokenizer.apply_chat_template(
            turns, chat_template=TEMPLATE, return_assistant_tokens_mask=True, return_dict=True
        )
        pairs = zip(chat["input_ids"], chat["assistant_masks"], strict=True)
        labels = [token if is_kept else models.NO_LABEL for token, is_kept in pairs]
        return {"input_ids": chat["input_ids"], "labels": labels}

    return run


@pytest.fixture
def read(shardwright, model, tmp_path):
    """Gives each record a file, and returns their samples and what was said."""

    def run(records, form="jsonl", **flags):
        paths = [tmp_path / f"{index}.{form}" for index in range(len(records))]
        for path, record in zip(paths, records, strict=True):
            if form == "jsonl":
                models.write_records(path, [record])
                continue
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([record, record.values()])
        result = shardwright("tokenize", *paths, labels=True, model=model, **flags)
        return list(map(json.loads, result.stdout.splitlines())), result.stderr

    return run


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_every_form_of_a_chat(read, expect, form):
    plain = [
        {"messages": TURNS},
        {"Messages": json.dumps(TURNS), "system": None},
        {"prompt": "ba be", "prompt_id": 0, "messages": TURNS},
        {"id": 0, "conversations": SHARED_TURNS},
        {"id": 0, "dialogue": TURNS},
        {"text": json.dumps(TURNS)},
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        ALPACA,
        {"instruction": "ba be", "input": None, "output": "bi"},
        {"instruction": "ba", "context": "be", "response": "bi", "category": "x"},
    ]
    with_system = [{"system": "bo", "messages": TURNS}, ALPACA | {"system": "bo"}]
    samples, said = read(plain + with_system, form)
    assert samples == [expect(TURNS)] * len(plain) + [expect([SYSTEM, *TURNS])] * len(with_system)
    assert 'passed over "prompt", "prompt_id", "id", "category"\n' in said
    assert "each instruction and its answer become a chat" in said and "warning" not in said


def test_a_text_beside_a_chat_stays_a_text(read, expect, model):
    records = [{"text": "bu", "messages": TURNS}, ALPACA | {"text": "bu"}]
    samples, said = read(records)
    assert samples == read([{"text": "bu"}] * 2)[0]
    assert 'nothing is learned from "messages", "instruction"' in said
    assert 'nothing is learned from "messages"' in read([{"messages": TURNS}, records[0]])[1]
    assert read(records[:1], text_column="messages")[0] == [expect(TURNS)]
    assert read(records, chat_template=model / "chat_template.jinja")[0] == [expect(TURNS)] * 2


def test_long_chats_are_cut_or_left_out(read, expect):
    late = [SYSTEM, *TURNS]
    samples, said = read([{"messages": TURNS * 2}, {"messages": late}], seq_len=6)
    assert samples == [expect(TURNS)]
    assert "1 record was longer than 6 tokens, and cut" in said
    assert "1 record was left out, with no turn of the assistant within 6 tokens" in said
    assert "raise --seq-len" in read([{"messages": late}], seq_len=6, status=2)[1]


def test_loss_on_all(read, expect):
    records = [{"messages": TURNS}, {"prompt": "ba", "completion": " bi"}]
    samples, said = read(records, train_on="all")
    assert samples[0]["input_ids"] == expect(TURNS)["input_ids"] and "warning" not in said
    assert "that are strings are taken as they are" in said
    assert [sample["labels"] for sample in samples] == [sample["input_ids"] for sample in samples]


def test_flags_that_do_not_apply(read, shardwright, small_bert, model, tmp_path):
    said = read([{"text": "ba"}], train_on="all", chat_template=model / "chat_template.jinja")[1]
    assert "--train-on has no effect" in said and "--chat-template has no effect" in said
    assert "--label-column" in read([{"text": "ba"}], label_column="x", status=2)[1]
    chats = models.write_records(tmp_path / "a.jsonl", [{"messages": TURNS}])
    assert "--pair-column" in shardwright.error("tokenize", chats, model=model, pair_column="x")
    assert "a model that continues text" in shardwright.error("eval", model=small_bert, data=chats)


def test_a_bad_chat_is_found_among_many(shardwright, model, tmp_path):
    records = [{"messages": TURNS}] * 700
    records[600] = {"messages": [{"role": "robot", "content": "ba"}]}
    path = models.write_records(tmp_path / "a.jsonl", records)
    message = shardwright.error("tokenize", path, labels=True, model=model)
    assert "a.jsonl, line 601: " in message and "robot" in message


def test_untidy_tables(shardwright, model, expect, tmp_path):
    def run(text, status):
        (tmp_path / "a.csv").write_text(text)
        return shardwright("tokenize", tmp_path / "a.csv", labels=True, model=model, status=status)

    cell = '"' + json.dumps(TURNS).replace('"', '""') + '"\n'
    alpaca = "Title\n\ninstruction,input,output\nba,be,bi\n"
    for text in [alpaca, "Title\nmessages\n" + cell + "messages\n"]:
        assert json.loads(run(text, 0).stdout) == expect(TURNS)
    assert 'line 5: the row ends before "output"' in run(alpaca + "ba\n", 2).stderr
    assert "that on line 2 is none" in run("messages\nba\n" + cell, 2).stderr


def test_the_cache_knows_the_template_and_the_loss(shardwright, model, tmp_path):
    path = models.write_records(tmp_path / "a.jsonl", [{"messages": TURNS, "x": " " * 2**20}])
    template = tmp_path / "other.jinja"
    flags = {"model": model, "chat_template": template, "cache_dir": tmp_path / "cache"}
    results = []
    for opening, train_on in [("za", None), ("ze", None), ("ze", "all"), ("za", None)]:
        template.write_text(TEMPLATE.replace("za", opening))
        results.append(shardwright("tokenize", path, labels=True, train_on=train_on, **flags))
    assert ["are kept in" in result.stderr for result in results] == [True, True, True, False]
    assert len({result.stdout for result in results}) == 3
    assert results[3].stdout == results[0].stdout


@pytest.mark.parametrize("key", ["label", "kto_tag"])
def test_a_chat_that_is_marked_as_unwanted(read, key):
    said = read([{"messages": TURNS, key: True}, {"messages": TURNS, key: False}], status=2)[1]
    assert f'1.jsonl, line 1: "{key}" is false' in said
    assert f'nothing is learned from "{key}"' in read([{"messages": TURNS, key: 0}])[1]
