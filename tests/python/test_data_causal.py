"""Packed text, and prompts with completions, give the loss that transformers does."""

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
def evaluate(shardwright, tokenizer, tmp_path_factory):
    """Holds `eval` of the records against transformers on the (ids, labels) they should become."""
    folder = tmp_path_factory.mktemp("llama")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=400, num_hidden_layers=1, **sizes)).eval()
    models.save_model(model, folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": texts.END}))

    def run(records, samples):
        data = models.write_records(folder / "data.jsonl", records)
        result = shardwright.json(
            "eval", model=folder, data=data, seq_len=SEQ_LEN, ranks=2, precision="fp32"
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


def test_loss_on_completions(evaluate, tokenizer):
    pairs = [("What is 2 + 2?", " Four."), ("Say it in Greek:\n", "ναι"), ("", "No prompt")]
    samples = []
    for prompt, completion in pairs:
        given = tokenizer.encode(prompt).ids
        wanted = [*tokenizer.encode(completion, add_special_tokens=False).ids, END_ID]
        samples.append((given + wanted, [models.NO_LABEL] * len(given) + wanted))
    evaluate([{"prompt": prompt, "completion": text} for prompt, text in pairs], samples)
