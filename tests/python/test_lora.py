"""Training with LoRA, beside PEFT."""

import functools

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import models, reference
from support.command import read_metrics, weights_digest

COMMON = {"vocab_size": models.VOCAB_SIZE, "bos_token_id": 2, "eos_token_id": 3}
LLAMA = {"hidden_size": 60, "intermediate_size": 76, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 6, "num_key_value_heads": 2, "attention_bias": True}
CONFIGS = {
    "llama": transformers.LlamaConfig(**COMMON, **LLAMA),
    "gpt2": transformers.GPT2Config(**COMMON, n_embd=36, n_layer=2, n_head=3, n_positions=40),
}
ALL = {"r": 5, "lora_alpha": 7, "target_modules": "all-linear"}
ADAPTERS = {
    "llama": ALL,
    "llama-some": {**ALL, "target_modules": ["1.self_attn.q_proj", "v_proj"], "use_rslora": True},
    "gpt2": {**ALL, "fan_in_fan_out": True},
    "bert": ALL,
}
PLAIN = {"no_shuffle": True, "dropout": 0, "precision": "fp32", "threads": 1}
SIZES = {"steps": 20, "batch_size": 7}
RECIPES = {
    "sgd": {"lr": 0.1, "momentum": 0.9, "max_grad_norm": 0},
    "adamw": {"lr": 2e-3, "eps": 1e-6, "weight_decay": 0.1, "warmup_steps": 3},
}


@pytest.fixture(scope="module")
def start_of(tmp_path_factory, small_bert):
    """The folders of a base, and of an adapter that PEFT saved, whose B's are not zero."""

    @functools.cache
    def make(kind):
        torch.manual_seed(0)
        base = small_bert
        if kind != "bert":
            model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind.split("-")[0]])
            base = models.save_model(model, tmp_path_factory.mktemp(kind))
        config = peft.LoraConfig(**ADAPTERS[kind])
        model = peft.get_peft_model(reference.load_model(base), config)
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.05)
        adapter = tmp_path_factory.mktemp("adapter")
        model.save_pretrained(adapter)
        return base, adapter

    return make


@pytest.fixture
def train(shardwright, records_file, tmp_path):
    def run(model, name="run", **settings):
        usual = {"model": model, "data": records_file, "micro_batch_size": 2, **PLAIN, **SIZES}
        shardwright("train", out=tmp_path / name, **{**usual, **settings})
        return tmp_path / name

    return run


@pytest.mark.parametrize(
    ("kind", "optimizer"), [*((kind, "sgd") for kind in ADAPTERS), ("llama", "adamw")]
)
def test_training_follows_peft(train, start_of, records, monkeypatch, kind, optimizer):
    base, adapter = start_of(kind)
    recipe = {"optimizer": optimizer, **RECIPES[optimizer]}
    out = train(adapter, ranks=2, **recipe)

    model = peft.PeftModel.from_pretrained(reference.load_model(base), adapter).eval()
    monkeypatch.setattr(reference, "load_model", lambda _: model)
    frozen = [name for name, _ in model.named_parameters() if ".lora_" not in name]
    expected = reference.train(base, records, frozen=frozen, **SIZES, **recipe)
    losses, norms = zip(*((s["loss"], s["grad_norm"]) for s in read_metrics(out)), strict=True)
    assert list(losses) == pytest.approx(expected.losses, abs=1e-4)
    assert list(norms) == pytest.approx(expected.grad_norms, rel=1e-4)
    weights = load_file(out / "adapter/adapter_model.safetensors")
    torch.testing.assert_close(weights, peft.get_peft_model_state_dict(model), rtol=0, atol=1e-4)
    start = load_file(adapter / "adapter_model.safetensors")
    assert all((weights[name] - start[name]).abs().max() > 1e-3 for name in start)


@pytest.mark.parametrize(
    ("kind", "precision"), [("llama", "bf16"), ("gpt2", "fp32"), ("bert", "fp32")]
)
def test_ranks_and_recomputing_change_no_byte(train, start_of, kind, precision):
    settings = {"lora_rank": 3, "lora_dropout": 0.2, "dropout": 0.1, "precision": precision}
    run = functools.partial(train, start_of(kind)[0], steps=4, lr=0.01, **settings)
    expected = weights_digest(run("one"))
    for ranks, layout in {2: {"threads": 2}, 3: {"recompute": True}, 4: {"mesh": "2x2"}}.items():
        assert weights_digest(run(str(ranks), ranks=ranks, **layout)) == expected
    assert weights_digest(run("undropped", lora_dropout=0)) != expected
