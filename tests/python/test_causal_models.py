"""GPT-2 and Llama, beside transformers."""

import functools
import json
import re
import shutil

import pytest
import torch
import transformers
from tokenizers import Tokenizer

from support import models, reference
from support.command import read_metrics, weights_digest
from support.models import byte_tokenizer

END_ID = 256
POSITIONS = 160  # more than one tile of attention
COMMON = {"vocab_size": 261, "bos_token_id": END_ID, "eos_token_id": END_ID}
GPT2 = {"n_embd": 36, "n_layer": 2, "n_head": 3, "n_positions": POSITIONS}
LLAMA = {
    "hidden_size": 60,
    "intermediate_size": 76,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": POSITIONS,
}
# With these, a head of 14 has kept, blended and slowed frequencies.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
CONFIGS = {
    "gpt2": transformers.GPT2Config(**COMMON, **GPT2),
    "gpt2-options": transformers.GPT2Config(
        **COMMON,
        **GPT2,
        n_inner=50,
        activation_function="gelu",
        scale_attn_weights=False,
        scale_attn_by_inverse_layer_idx=True,
        tie_word_embeddings=False,
    ),
    "llama": transformers.LlamaConfig(**COMMON, **LLAMA, tie_word_embeddings=True, pad_token_id=7),
    "llama-options": transformers.LlamaConfig(
        **COMMON,
        **LLAMA,
        head_dim=14,
        attention_bias=True,
        mlp_bias=True,
        attention_dropout=0.1,
        rope_parameters={**LLAMA3_ROPE, "rope_theta": 500.0},
    ),
}
PLAIN = {"no_shuffle": True, "dropout": 0, "precision": "fp32", "threads": 1}
SIZES = {"steps": 20, "batch_size": 7}
RECIPES = {
    "sgd": {"lr": 0.05, "momentum": 0.9, "max_grad_norm": 0},
    "adamw": {"lr": 2e-3, "eps": 1e-6, "weight_decay": 0.1, "warmup_steps": 3},
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(kind):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind])
        folder = models.save_model(model, tmp_path_factory.mktemp(kind))
        byte_tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    return make


@pytest.fixture(scope="module")
def records():
    """Every third has no labels of its own, and so predicts its tokens."""
    made = models.make_records(27, vocab_size=END_ID, max_length=40)
    made.append({"input_ids": [i * i % END_ID for i in range(POSITIONS)]})
    return [{"input_ids": each["input_ids"]} if i % 3 == 0 else each for i, each in enumerate(made)]


@pytest.fixture(scope="module")
def data(tmp_path_factory, records):
    return models.write_records(tmp_path_factory.mktemp("causal") / "records.jsonl", records)


@pytest.fixture
def train(shardwright, folder_of, data, tmp_path):
    def run(kind, name="run", **settings):
        usual = {"model": folder_of(kind), "data": data, "micro_batch_size": 2, **PLAIN, **SIZES}
        shardwright("train", out=tmp_path / name, **{**usual, **settings})
        return tmp_path / name

    return run


def edited(folder, copy, remove=(), **changes):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in remove}
    (copy / "config.json").write_text(json.dumps({**config, **changes}))
    return copy


def loss_of(folder, records):
    with torch.no_grad():
        return reference.load_model(folder)(**reference.collate(records)).loss.item()


def greedy_text(model, tokenizer, prompt, count):
    ids = torch.tensor([tokenizer.encode(prompt).ids])
    end = model.config.eos_token_id
    tokens = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    new = [token for token in tokens[0, ids.shape[1] :].tolist() if token != end]
    return prompt + tokenizer.decode(new, skip_special_tokens=False)


@pytest.mark.parametrize(
    ("optimizer", "layout"), [("sgd", {"ranks": 3}), ("adamw", {"ranks": 2, "strategy": "zero1"})]
)
@pytest.mark.parametrize("kind", CONFIGS)
def test_twenty_steps_follow_transformers(train, folder_of, records, kind, optimizer, layout):
    recipe = {"optimizer": optimizer, **RECIPES[optimizer]}
    out = train(kind, **recipe, **layout)
    reference.assert_run_close(out, reference.train(folder_of(kind), records, **SIZES, **recipe))
    assert type(reference.load_model(out / "model")).__name__ in {
        "GPT2LMHeadModel",
        "LlamaForCausalLM",
    }


@pytest.mark.parametrize(
    ("kind", "frozen"),
    [
        ("gpt2", ["transformer.wte", "transformer.wpe", "transformer.h.0"]),
        ("llama-options", ["model.embed_tokens", "model.layers.0.self_attn", "model.layers.1.mlp"]),
        ("llama-options", ["model"]),
    ],
    ids=["lower-half", "scattered", "all-but-head"],
)
@pytest.mark.parametrize("recompute", [False, True])
def test_frozen_parts_follow_transformers(train, folder_of, records, kind, frozen, recompute):
    recipe = {"optimizer": "sgd", **RECIPES["sgd"], "steps": 4, "batch_size": 7}
    out = train(kind, freeze=frozen, ranks=2, recompute=recompute, **recipe)
    expected = reference.train(folder_of(kind), records, frozen=frozen, **recipe)
    reference.assert_run_close(out, expected)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("kind", ["gpt2", "llama-options"])
def test_recomputing_ranks_and_threads_change_no_bit(train, kind, precision):
    settings = {"precision": precision, "dropout": 0.1, "steps": 5, "lr": 1e-3, "loss_scale": 256}
    plain = train(kind, "plain", **settings)
    other = train(kind, "other", recompute=True, ranks=3, threads=2, **settings)
    assert weights_digest(other) == weights_digest(plain)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_sixteen_bits_stay_near_fp32(train, kind, precision):
    def losses(**settings):
        out = train(kind, settings["precision"], optimizer="sgd", **RECIPES["sgd"], **settings)
        return [step["loss"] for step in read_metrics(out)]

    near = losses(precision=precision, loss_scale=256)
    assert near == pytest.approx(losses(precision="fp32"), rel=0.01)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_starting_from_scratch_has_the_spread_of_transformers(train, kind):
    out = train(kind, from_scratch=True, steps=1, lr=0)
    torch.manual_seed(0)
    expected = dict(transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]).named_parameters())
    for name, ours in reference.load_model(out / "model").named_parameters():
        assert ours.std().item() == pytest.approx(expected[name].std().item(), rel=0.15), name
        assert ours.mean().item() == pytest.approx(expected[name].mean().item(), abs=3e-3), name


@pytest.mark.parametrize(
    "scaling",
    [None, LLAMA3_ROPE, {"type": "linear", "factor": 3.0}],
    ids=["none", "llama3", "linear"],
)
def test_older_spelling_of_rotary_options(shardwright, folder_of, records, data, tmp_path, scaling):
    changes = {"remove": ["rope_parameters"], "rope_theta": 300, "rope_scaling": scaling}
    folder = edited(folder_of("llama-options"), tmp_path / "model", **changes)
    figures = shardwright.json("eval", model=folder, data=data, precision="fp32")
    assert figures["loss"] == pytest.approx(loss_of(folder, records), abs=2e-6)


def test_the_outer_original_length_wins(shardwright, folder_of, records, data, tmp_path):
    changes = {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 300}}
    changes["original_max_position_embeddings"] = 8
    folder = edited(folder_of("llama-options"), tmp_path / "model", **changes)
    figures = shardwright.json("eval", model=folder, data=data, precision="fp32")
    assert figures["loss"] == pytest.approx(loss_of(folder, records), abs=2e-6)


def test_weights_of_a_bare_model_in_bf16_and_several_files(
    shardwright, folder_of, records, data, tmp_path
):
    bare = reference.load_model(folder_of("llama")).model.to(torch.bfloat16)
    bare.save_pretrained(tmp_path, max_shard_size="40KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    figures = shardwright.json("eval", model=tmp_path, data=data, precision="fp32")
    assert figures["loss"] == pytest.approx(loss_of(tmp_path, records), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        ("gpt2", {"model_type": "mixtral"}, '"model_type" is "mixtral"'),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"activation_function": "mish"}, '"activation_function" is "mish"'),
        ("gpt2", {"n_head": 5}, "n_head"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, '"yarn"'),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, '"dynamic"'),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 2.0}}, "low_freq_factor"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"num_key_value_heads": 4}, "num_key_value_heads"),
        ("llama", {"head_dim": 9}, "head_dim"),
        ("llama", {"head_dim": 512}, "head_dim"),
        ("llama", {"eos_token_id": [1, "two"]}, "eos_token_id"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"tie_word_embeddings": False}, "lm_head.weight"),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_named(
    shardwright, folder_of, data, tmp_path, kind, changes, named
):
    folder = edited(folder_of(kind), tmp_path / "model", **changes)
    assert named in shardwright.error("eval", model=folder, data=data)


@pytest.mark.parametrize("kind", CONFIGS)
def test_predict_continues_as_transformers_does(shardwright, folder_of, kind):
    """These models write bytes at random, so characters are often split or broken."""
    prompt, folder = "A café by the sea. " * 6, folder_of(kind)
    expected = greedy_text(reference.load_model(folder), byte_tokenizer(), prompt, 30)
    result = shardwright("predict", prompt, model=folder, max_new_tokens=30, precision="fp32")
    printable = re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", "?", expected)
    assert result.stdout == printable.replace("\r", "\n") + "\n"


def test_predict_stops_at_the_last_position_and_at_an_end_token(shardwright, folder_of, tmp_path):
    def new_tokens(prompt, folder):
        lines = shardwright("predict", prompt, model=folder, top=1, precision="fp32").stdout
        return [line.split()[1] for line in lines.split("\n") if line.startswith("  0.")]

    folder = folder_of("llama-options")
    assert len(new_tokens("a" * (POSITIONS - 2), folder)) == 3
    tokens = new_tokens("Hello", folder)
    assert len(tokens) == 50
    ends = [END_ID, byte_tokenizer().token_to_id(tokens[4])]
    ending = edited(folder, tmp_path / "model", eos_token_id=ends)
    assert new_tokens("Hello", ending) == tokens[: tokens.index(tokens[4]) + 1]
    assert "160 positions" in shardwright.error("predict", "a" * (POSITIONS + 1), model=folder)
    assert "empty" in shardwright.error("predict", "", model=folder)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_model_gives_the_loss_and_text_of_transformers(shardwright, tmp_path, name):
    folder = models.hub_folder(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [
        " ".join(
            f"On day {day} the ship sailed {day * 37} miles to the west." for day in range(10)
        ),
        "She ordered a café au lait and read the newspaper until the rain stopped.",
    ]
    records = [{"input_ids": tokenizer.encode(text).ids} for text in texts]
    with torch.no_grad():
        loss = model(**reference.collate(records)).loss.item()
    data = models.write_records(tmp_path / "data.jsonl", records)
    figures = shardwright.json("eval", model=folder, data=data, precision="fp32")
    assert figures["loss"] == pytest.approx(loss, abs=1e-4)

    prompt = "The three largest cities of Italy are"
    result = shardwright("predict", prompt, model=folder, max_new_tokens=16, precision="fp32")
    assert result.stdout == greedy_text(model, tokenizer, prompt, 16) + "\n"
    assert "unused" not in result.stderr  # GPT-2's stored masks are no weights
