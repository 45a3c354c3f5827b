"""Each column or key is used, or is named as passed over, or has the run refused by its name."""

import csv
import json
import shutil

import pytest

from support import models

TURNS = [{"role": "user", "content": "ba"}, {"role": "assistant", "content": "be"}]
PAIR = {"prompt": "ba", "completion": " be"}
ALPACA = {"instruction": "ba", "input": "be", "output": " bi"}
ALPACA_FLAGS = {"prompt_column": "instruction", "completion_column": "output"}
IDS = {"input_ids": [2, 70, 80, 90, 60, 3]}


@pytest.fixture(scope="module")
def causal(small_bert, tmp_path_factory):
    """A GPT-2 without weights, on the words of small_bert."""
    folder = tmp_path_factory.mktemp("causal")
    shutil.copy(small_bert / "tokenizer.json", folder)
    sizes = {"vocab_size": models.VOCAB_SIZE, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = {"model_type": "gpt2", "n_positions": 16, "eos_token_id": 3, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def write(tmp_path):
    def run(records, form="jsonl"):
        if form == "jsonl":
            return models.write_records(tmp_path / "a.jsonl", records)
        with (tmp_path / "a.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)  # lists as Python prints them, like pandas
        return tmp_path / "a.csv"

    return run


TEXTS_REFUSED = {
    "no template": ([{"messages": TURNS}], {}, "--chat-template"),
    "a turn a record": (TURNS, {}, "the turns of a chat"),
    "KTO": ([PAIR | {"label": True}, PAIR | {"label": False}], {}, '"label" is false'),
    "DPO": ([{"prompt": "ba", "chosen": "be", "rejected": "bi"}], {}, "preferences"),
    "Alpaca": ([ALPACA], {}, "--prompt-column instruction --completion-column output"),
}


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("case", TEXTS_REFUSED)
def test_texts_that_are_refused(shardwright, causal, write, case, form):
    records, flags, cause = TEXTS_REFUSED[case]
    message = shardwright.error("eval", model=causal, data=write(records, form), **flags)
    assert cause in message and ", line " in message


TEXTS_NAMED = {
    "others": ([{"id": 1, "text": "ba", "url": "x"}], {}, 'passed over "id", "url"\n'),
    "a class": ([{"text": "ba", "Label": 1}], {}, 'nothing is learned from "Label"'),
    "a score": ([PAIR | {"label": 0}], {}, 'nothing is learned from "label"'),
    "a system prompt": ([PAIR | {"system": "bo"}], {}, 'the model never sees "system"'),
    "an input": ([ALPACA], ALPACA_FLAGS, 'after a blank line, "input"'),
    "a later chat": ([{"text": "ba"}, {"text": json.dumps(TURNS)}], {}, "in 1 record a chat is"),
    "a space": ([{"prompt": "ba ", "completion": "be"}] * 2, {}, "in 2 records the prompt ends"),
    "no space": ([{"prompt": "ba", "completion": "be"}], {}, "runs into the completion"),
}


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("case", TEXTS_NAMED)
def test_what_is_said_of_texts(shardwright, causal, write, case, form):
    records, flags, notice = TEXTS_NAMED[case]
    said = shardwright("eval", model=causal, data=write(records, form), **flags).stderr
    assert said.count(notice) == 1


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("second_half", ["input", "context"])
def test_the_second_half_of_an_instruction(shardwright, causal, write, form, second_half):
    whole = shardwright.json("tokenize", write([{"text": "ba be bi"}]), model=causal)
    path = write([{"output": " bi", second_half: "be", "instruction": "ba"}], form)
    assert shardwright.json("tokenize", path, model=causal, **ALPACA_FLAGS) == whole


def test_columns_that_come_late_or_have_no_name(shardwright, causal, write, tmp_path):
    late = write([{"text": "ba"}] * 3000 + [{"text": "be", "late": 1}])
    (tmp_path / "b.csv").write_text(",text,,\n0,ba,,\n1,be,x,\n")
    said = shardwright("eval", model=causal, data=[late, tmp_path / "b.csv"]).stderr
    assert 'passed over "late", "column 1", "column 3"\n' in said


def test_more_columns_than_a_line_holds(shardwright, causal, write):
    path = write([{"text": "ba"} | {f"é{'é' * i}": 0 for i in range(200)} | {"label": 1}])
    said = shardwright("eval", model=causal, data=path).stderr
    assert '" and more\n' in said and "\ufffd" not in said
    assert 'nothing is learned from "label"' in said


TOKENS_REFUSED = {
    "a class": ({"label": 1}, '"label" is for a classifier'),
    "a class as labels": ({"labels": 0.5}, '"labels" is for a classifier'),
    "tags": ({"labels": [-100, 3, 0, 0, 7, -100]}, '"labels" are tags from 0 to 7'),
    "shifted labels": ({"labels": [70, 80, 90, 60, 3, -100]}, '"labels" are shifted'),
    "a short mask": ({"completion_mask": [0, 1]}, '"completion_mask" has 2 items'),
    "weights for a mask": ({"completion_mask": [0, 0, 2, 1, 1, 1]}, "must be zeros and ones"),
    "blank masks": ({"assistant_masks": [0] * 6}, "all zeros in every record"),
    "another mask": ({"loss_mask": [0, 0, 0, 1, 1, 1]}, '"loss_mask" is not implemented'),
    "packed by positions": ({"position_ids": [0, 1, 2, 0, 1, 2]}, '"position_ids"'),
    "packed by lengths": ({"seq_lengths": [3, 3]}, '"seq_lengths"'),
    "padded on the left": ({"attention_mask": [0, 1, 1, 1, 1, 1]}, '"attention_mask"'),
    "a second segment": ({"token_type_ids": [0, 0, 0, 1, 1, 1]}, '"token_type_ids"'),
}


@pytest.mark.parametrize("case", TOKENS_REFUSED)
def test_tokens_that_are_refused(shardwright, causal, write, case):
    keys, cause = TOKENS_REFUSED[case]
    assert cause in shardwright.error("eval", model=causal, data=write([IDS | keys]))


def test_what_is_said_of_tokens(shardwright, causal, write):
    others = {"special_tokens_mask": [1, 0, 0, 0, 0, 1], "position_ids": list(range(6))}
    path = write([IDS | others, IDS | {"assistant_masks": [0] * 6}])
    result = shardwright("eval", model=causal, data=path)
    assert json.loads(result.stdout)["labels"] == 5
    assert 'passed over "special_tokens_mask"\n' in result.stderr
    assert "in 1 record the mask is all zeros" in result.stderr


def test_labels_for_a_masked_model(shardwright, small_bert, write):
    def evaluate(keys, status):
        return shardwright("eval", model=small_bert, data=write([keys]), status=status).stderr

    assert "are tags" in evaluate(IDS | TOKENS_REFUSED["tags"][0], 2)
    assert '"completion_mask" needs' in evaluate(IDS | {"completion_mask": [0, 0, 0, 1, 1, 1]}, 2)
    assert "only copies its input" in evaluate(IDS | {"labels": IDS["input_ids"]}, 0)
    assert evaluate({"input_ids": [4, 4, 4, 4, 90], "labels": [5, 6, 5, 6, 7]}, 0) == ""
