"""Small models and data, made on the spot."""

import json
import random
from pathlib import Path

import pytest

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [consonant + vowel for consonant in "bcdfghjklmnprstvwxz" for vowel in "aeiou"] + ["."]
VOCAB_SIZE = len(SPECIAL_TOKENS) + len(WORDS)
NO_LABEL = -100


def save_model(model, folder, seed=0):
    """Saves a transformers model after adding noise to every tensor, because zero biases and unit
    norm weights would hide faults."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    model.save_pretrained(folder)
    return Path(folder)


def make_bert(folder, seed=0, **changes):
    """A BERT with sizes that no shard or vector width divides, and a tokenizer of WORDS."""
    import torch
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    sizes = {
        "vocab_size": VOCAB_SIZE,
        "hidden_size": 36,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 52,
        "max_position_embeddings": 40,
    }
    torch.manual_seed(seed)
    save_model(BertForMaskedLM(BertConfig(**{**sizes, **changes})), folder, seed)
    vocabulary = {token: index for index, token in enumerate(SPECIAL_TOKENS + WORDS)}
    BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return Path(folder)


def byte_tokenizer():
    """A token a byte, and an end token whose id is 256."""
    from tokenizers import Tokenizer, decoders, pre_tokenizers
    from tokenizers.models import BPE

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    return tokenizer


def add_sentence_modules(folder):
    """The files that make a sentence-transformers model of an encoder. Gives them by path."""
    import torch
    from safetensors.torch import save

    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Norm": "Normalize"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    files = {
        "modules.json": json.dumps(modules).encode(),
        "sentence_bert_config.json": b'{"max_seq_length": 32}',
        "config_sentence_transformers.json": b'{"prompts": {"query": "ba "}}',
        "1_Pooling/config.json": b'{"pooling_mode_cls_token": true}',
        "2_Dense/config.json": b'{"in_features": 36, "out_features": 2}',
        "2_Dense/model.safetensors": save({"linear.weight": torch.ones(2, 36)}),
    }
    write_files(folder, files)
    return files


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def read_files(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def make_records(count, vocab_size=VOCAB_SIZE, max_length=24, seed=0):
    """Tokenized records of unequal lengths and unequal label counts, a few with no label."""
    rng = random.Random(seed)
    records = []
    for _ in range(count):
        ids = [rng.randrange(1, vocab_size) for _ in range(rng.randint(2, max_length))]
        share = rng.choice([0.1, 0.3, 0.8])
        labels = [rng.randrange(vocab_size) if rng.random() < share else NO_LABEL for _ in ids]
        records.append({"input_ids": ids, "labels": labels})
    return records


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return Path(path)


def write_text(path, line_count, max_words=20, seed=0):
    """Lines of consecutive WORDS, so that there is something to learn."""
    rng = random.Random(seed)
    lines = []
    for _ in range(line_count):
        first = rng.randrange(len(WORDS))
        length = rng.randint(3, max_words)
        lines.append(" ".join(WORDS[(first + i) % len(WORDS)] for i in range(length)))
    Path(path).write_text("\n".join(lines) + "\n")
    return Path(path)


def hub_folder(name):
    """A real model in the standard cache. Skips the test where it can't be had."""
    from huggingface_hub import hf_hub_download

    # File by file, since a mirror may not list a repository.
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    try:
        paths = [hf_hub_download(name, file) for file in files]
    except Exception as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
    return Path(paths[0]).parent
