"""Packed text, prompts with completions, and masks give the loss that transformers does."""

import json

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from support import models, texts

SEQ_LEN = 48
END_ID = 0


@pytest.fixture(scope="module")
def tokenizer():
    return texts.learn_tokenizer("llama3", vocab_size=400)


@pytest.fixture(scope="module")
def model():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=400, num_hidden_layers=1, **sizes)).eval()


@pytest.fixture(scope="module")
def folder(model, tokenizer, tmp_path_factory):
    folder = models.save_model(model, tmp_path_factory.mktemp("llama"))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": texts.END}))
    return folder


@pytest.fixture(scope="module")
def evaluate(shardwright, model, folder):
    """Holds `eval` of the records against transformers on the (ids, labels) they should become."""

    def run(records, samples, **flags):
        data = models.write_records(folder / "data.jsonl", records)
        result = shardwright.json(
            "eval", model=folder, data=data, seq_len=SEQ_LEN, ranks=2, precision="fp32", **flags
        )
        loss_sum = label_count = 0
        for ids, labels in samples:
            count = sum(label != models.NO_LABEL for label in labels[1:])
            loss_sum += (
                count * model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
            )
            label_count += count
        assert (result["samples"], result["labels"]) == (len(samples), label_count)
        assert result["loss"] == pytest.approx(loss_sum / label_count, abs=1e-5)

    return run


def test_packing(evaluate, tokenizer):
    documents = texts.real_texts()[:12]
    stream = [token for text in documents for token in [*tokenizer.encode(text).ids, END_ID]]
    samples = [stream[at : at + SEQ_LEN] for at in range(0, len(stream) - 1, SEQ_LEN)]
    evaluate([{"text": text} for text in documents], [(ids, ids) for ids in samples])


def sample_of(tokenizer, prompt, completion):
    given = tokenizer.encode(prompt).ids
    wanted = [*tokenizer.encode(completion, add_special_tokens=False).ids, END_ID]
    return given + wanted, [models.NO_LABEL] * len(given) + wanted


PAIRS = [("What is 2 + 2?", " Four."), ("Say it in Greek:\n", "ναι"), ("", "No prompt")]


def test_loss_on_completions(evaluate, tokenizer):
    records = [{"prompt": prompt, "completion": text} for prompt, text in PAIRS]
    evaluate(records, [sample_of(tokenizer, *pair) for pair in PAIRS])


@pytest.mark.parametrize("key", ["completion_mask", "assistant_masks"])
def test_loss_where_a_mask_says(evaluate, tokenizer, key):
    samples = [sample_of(tokenizer, *pair) for pair in PAIRS]
    records = [
        {"input_ids": ids, key: [int(label != models.NO_LABEL) for label in labels]}
        for ids, labels in samples
    ]
    evaluate(records, samples)


def test_an_instruction_keeps_its_input(evaluate, tokenizer):
    records = [
        {"input": "2 + 2", "instruction": "Add.", "output": " Four"},
        {"instruction": "Greet.", "input": "", "output": " Hello"},
    ]
    samples = [
        sample_of(tokenizer, "Add.\n\n2 + 2", " Four"),
        sample_of(tokenizer, "Greet.", " Hello"),
    ]
    evaluate(records, samples, prompt_column="instruction", completion_column="output")


def test_the_summary_shows_the_end_token(shardwright, folder, tmp_path):
    data = models.write_records(tmp_path / "a.jsonl", [{"input_ids": [5, 6], "text": "a"}])
    said = shardwright("train", model=folder, data=data, out=tmp_path / "out").stderr
    assert f"\nTask    causal-lm; end token {texts.END} (id {END_ID})\n" in said
    assert '\nColumns used "input_ids"; passed over "text"\n' in said
