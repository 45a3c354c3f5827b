"""Tiny runs of the trainer, which between them have all that a checkpoint can hold."""

import json
import struct

from recording import run

WORDS = [consonant + vowel for consonant in "bdkm" for vowel in "aeiou"]
LINES = [" ".join(WORDS[(7 * i + j) % len(WORDS)] for j in range(4 + i % 5)) for i in range(14)]
END = "<|endoftext|>"
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 12, "initializer_range": 0.3}
SHORT = {"model": "model", "batch_size": 4, "micro_batch_size": 1, "precision": "fp32"}
# A preset's size is fixed. This first step sets a matrix to minus its gradient, which is made to be
# mostly zero, so that the checkpoint packs small.
VANISHING = {"optimizer": "sgd", "lr": 1, "weight_decay": 1, "precision": "fp32"}


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text + "\n")


def _write_causal_model(folder, config):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": [END], "initial_alphabet": alphabet, "show_progress": False}
    tokenizer.train_from_iterator(LINES, trainers.BpeTrainer(vocab_size=280, **options))
    config |= {"vocab_size": tokenizer.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 0}
    _write(folder / "model/config.json", json.dumps(config))
    _write(folder / "model/tokenizer.json", tokenizer.to_str())
    _write(folder / "model/tokenizer_config.json", json.dumps({"eos_token": END}))


def bert_lamb_frozen(command, folder):
    """From trained weights, with WordPiece, masks, dropout and an average."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    config = {"model_type": "bert", "vocab_size": len(tokens), **SIZES}
    _write(folder / "data.txt", "\n".join(LINES))
    _write(folder / "whole/config.json", json.dumps(config))
    _write(folder / "whole/vocab.txt", "\n".join(tokens))
    run(command, "train", "--model=whole", "--data=data.txt", "--out=whole/run", cwd=folder)
    (folder / "whole/run/model").rename(folder / "model")
    settings = {"data": "data.txt", "optimizer": "lamb", "lr": 0.05, "ema": 0.7, "seed": 5}
    settings |= {"freeze": ["*.position_embeddings", "*.attention.output"], "warmup_steps": 2}
    return SHORT | settings | {"schedule": "cosine", "epochs": 2}, 3, 1e-4


def gpt2_sgd_fp16(command, folder):
    """With byte-level BPE and packed text. Its first steps overflow, and lower the loss scale."""
    sizes = {"n_embd": 8, "n_inner": 8, "n_layer": 1, "n_head": 2, "n_positions": 12}
    _write_causal_model(folder, {"model_type": "gpt2", "initializer_range": 0.3, **sizes})
    _write(folder / "data.txt", "\n".join(LINES))
    settings = {"data": "data.txt", "optimizer": "sgd", "lr": 0.2, "momentum": 0.9, "steps": 10}
    return SHORT | settings | {"precision": "fp16", "loss_scale": 2**19, "dropout": 0}, 6, 2e-3


def llama_muon(command, folder):
    """With prompts and completions, saved by replicas."""
    sizes = {**SIZES, "num_key_value_heads": 1, "tie_word_embeddings": True, "hidden_size": 4}
    _write_causal_model(folder, {"model_type": "llama", **sizes})
    records = [{"prompt": line[:5], "completion": line[5:]} for line in LINES]
    _write(folder / "data.jsonl", "\n".join(map(json.dumps, records)))
    settings = {"data": "data.jsonl", "optimizer": "muon", "lr": 0.1}
    settings |= {"schedule": "polynomial", "power": 0.5, "strategy": "ddp", "no_shuffle": True}
    return SHORT | settings | {"steps": 6}, 2, 5e-3


def llama_adamw_defaults(command, folder):
    """With a table of text, and the default of every hyperparameter but the length."""
    sizes = {**SIZES, "tie_word_embeddings": True, "hidden_size": 4}
    _write_causal_model(folder, {"model_type": "llama", **sizes})
    _write(folder / "data.csv", "\n".join(["text", *LINES]))
    return {"model": "model", "data": "data.csv", "precision": "fp32", "epochs": 4}, 2, 1e-4


def preset_bert_tiny(command, folder):
    """With a vocabulary that it learns. Its weights vanish, so the masks decide the figures."""
    _write(folder / "data.txt", "\n".join(LINES))
    settings = {"model": "bert-tiny", "data": "data.txt", "max_grad_norm": 1e-38}
    return VANISHING | settings | {"precision": "bf16"}, 1, 1e-2


def preset_mlp(command, folder):
    """With images that are black but for a few pixels."""
    count, side = 12, 28
    pixels = [bytes(255 * (j in (i % 4, 4 + i % 3)) for j in range(side**2)) for i in range(count)]
    header = struct.pack(">4I", 0x803, count, side, side)
    (folder / "train-images-idx3-ubyte").write_bytes(header + b"".join(pixels))
    labels = bytes(i % 4 for i in range(count))
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)
    return VANISHING | {"model": "mlp", "data": "train-images-idx3-ubyte"}, 1, 1e-4


# Each writes its inputs, and gives the settings, the step to save and the figures' tolerance.
SAMPLES = [
    bert_lamb_frozen,
    gpt2_sgd_fp16,
    llama_muon,
    llama_adamw_defaults,
    preset_bert_tiny,
    preset_mlp,
]
