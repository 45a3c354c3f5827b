"""load_pretrained(), against transformers' from_pretrained()."""

import copy
import math
import warnings
from unittest import mock

import peft
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import transformers as tf
from torch import nn
from toy import Net, assert_close, assert_same_weights, every_kind, train_both, wrap

from shardwright.torch import load_pretrained
from shardwright.torch._checkpoint.weight_files import Stored
from support.ranks import on_ranks

SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 32, "vocab_size": 50, "pad_token_id": 0}
GROUPED = SIZES | {"num_key_value_heads": 1}
TOKENS = torch.arange(1, 9)[None]
MODELS = {
    "llama": lambda: tf.LlamaForCausalLM(tf.LlamaConfig(**GROUPED, tie_word_embeddings=True)),
    "bert": lambda: tf.BertForMaskedLM(tf.BertConfig(**SIZES)),
    "mixtral": lambda: tf.MixtralForCausalLM(tf.MixtralConfig(**GROUPED, num_local_experts=11)),
}


def saved(model, folder, change=None):
    """`change` edits the tensors of a single file."""
    if dist.get_rank() == 0 and change is None:
        with mock.patch.object(dist, "barrier"):
            model.save_pretrained(folder, max_shard_size="20KB")
    elif dist.get_rank() == 0:
        tensors = change({key: each.clone() for key, each in model.state_dict().items()})
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
    dist.barrier()
    return model.eval()


def blank(make, kind="fully_shard"):
    with torch.device("meta"):
        model = make().eval()
    return wrap(kind, model, units=(tf.modeling_layers.GradientCheckpointingLayer,))


def load(model, place):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        names = load_pretrained(model, place)
    said = " ".join(str(each.message) for each in caught)
    if dist.get_rank() == 0:
        assert all(name in said for name in [*names.unexpected_keys[:8]])
    return names, said


@pytest.mark.parametrize("name", MODELS)
@on_ranks(2)
def test_each_rank_reads_its_share_of_several_files(name, tmp_path):
    reference = saved(MODELS[name](), tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    model = blank(MODELS[name])
    if name == "llama":
        model.to_empty(device="cpu").model.rotary_emb.inv_freq.fill_(math.nan)
    with mock.patch.object(Stored, "read", autospec=True, side_effect=Stored.read) as read:
        assert load(model, tmp_path) == (([], []), "")
    read_count = sum(stop - start for (_, start, stop), _ in read.call_args_list)
    assert read_count == sum(len(param.local_range) for param in model.parameters())
    assert_same_weights(model, reference, rtol=0, atol=0)
    assert_close(model(TOKENS).logits, reference(TOKENS).logits)


@on_ranks(2)
def test_old_names_and_a_new_head(tmp_path):
    def old(key):
        return key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    source = tf.BertModel(tf.BertConfig(**SIZES))
    nn.init.normal_(source.embeddings.LayerNorm.weight)
    extra = {"embeddings.position_ids": torch.arange(3), "cls.stray": torch.ones(2)}
    saved(source, tmp_path, lambda state: {old(k): v for k, v in state.items()} | extra)
    model = blank(lambda: tf.BertForSequenceClassification(source.config))
    names, said = load(model, tmp_path)
    assert names == (["classifier.weight", "classifier.bias"], ["cls.stray"])
    assert ("lacks classifier.weight" in said) == (dist.get_rank() == 0)
    assert_close(model.bert(TOKENS).pooler_output, source(TOKENS).pooler_output)
    assert 0.01 < model.classifier.weight.std() < 0.03


@on_ranks(2)
def test_a_base_model_from_the_files_of_one_with_a_head(tmp_path):
    source = saved(MODELS["llama"](), tmp_path, dict)
    model = blank(lambda: tf.LlamaModel(source.config), "ddp")
    assert load(model, tmp_path)[0] == ([], ["lm_head.weight"])
    assert_close(model(TOKENS).last_hidden_state, source.model(TOKENS).last_hidden_state)


@on_ranks(2)
def test_lora_on_a_base_that_stays_bf16(tmp_path):
    source = saved(MODELS["llama"](), tmp_path)

    def make():
        base = tf.AutoModelForCausalLM.from_config(source.config, dtype=torch.bfloat16)
        return peft.get_peft_model(base, peft.LoraConfig())

    model = blank(make)
    names, said = load(model, tmp_path)
    assert len(names.missing_keys) == 8 and not said
    reference = make().eval()
    reference.load_state_dict(model.state_dict())
    expected = tf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert torch.equal(model(TOKENS).logits, expected(TOKENS).logits)
    for each in (model, reference):
        optimizer = torch.optim.SGD([p for p in each.parameters() if p.requires_grad], lr=1)
        for _ in range(2):
            optimizer.zero_grad()
            each(TOKENS, labels=TOKENS).loss.backward()
            optimizer.step()
    assert_same_weights(model, reference)
    assert not torch.equal(model(TOKENS).logits, expected(TOKENS).logits)
    frozen = {p._shards.buffer.dtype for p in model.parameters() if not p.requires_grad}
    assert frozen == {torch.bfloat16}


@on_ranks(2)
def test_lora_and_a_trained_copy_of_a_tied_head_under_the_class(tmp_path):
    source = saved(MODELS["llama"](), tmp_path)
    config = peft.LoraConfig(modules_to_save=["lm_head"])
    with torch.device("meta"):
        model = peft.get_peft_model(MODELS["llama"](), config).eval()

    def allocate(module):
        module.to_empty(device="cpu", recurse=False)

    layers = model.base_model.model.model.layers
    layers[0] = wrap("class", layers[0], param_init_fn=allocate)
    model = wrap("class", model, param_init_fn=allocate)
    assert not load(model, tmp_path)[1]
    assert_close(model(TOKENS).logits, source(TOKENS).logits)
    assert all(p.std() > 0.05 for name, p in model.named_parameters() if "lora_A" in name)


@pytest.mark.parametrize("options", [{"use_dora": True}, {"init_lora_weights": "pissa"}])
@on_ranks(2)
def test_adapters_that_come_from_the_old_weights_are_refused(options, tmp_path):
    saved(MODELS["llama"](), tmp_path, dict)
    model = peft.get_peft_model(MODELS["llama"](), peft.LoraConfig(**options))
    with pytest.raises(ValueError, match="load them before get_peft_model"):
        load_pretrained(wrap("fully_shard", model), tmp_path)


@on_ranks(2)
def test_a_new_module_keeps_what_it_was_given_and_resets_the_rest(tmp_path):
    def make():
        model = MODELS["llama"]()
        model.probe, model.gate = nn.Linear(3, 700), nn.PReLU()
        return model

    saved(MODELS["llama"](), tmp_path, dict)
    model = blank(make)
    nn.init.constant_(model.probe.bias, 7)
    load(model, tmp_path)
    assert model.probe.bias.tolist() == [7] * 700 and model.gate.weight.tolist() == [0.25]
    assert 0.01 < model.probe.weight.std() < 0.03


@every_kind
@on_ranks(2)
def test_any_module_loads_a_file_and_trains(kind, tmp_path):
    reference = saved(Net(), tmp_path, lambda state: {f"module.{k}": v for k, v in state.items()})
    model = wrap(kind, Net())
    load_pretrained(model, tmp_path / "model.safetensors")
    train_both(model, reference)


@on_ranks(2)
def test_a_name_on_the_hub_and_a_model_that_is_not_wrapped(tmp_path):
    reference = saved(MODELS["llama"](), tmp_path)
    with torch.device("meta"):
        model = MODELS["llama"]()
    with mock.patch("huggingface_hub.snapshot_download", return_value=tmp_path) as download:
        load_pretrained(model, "team/model@v2")
    assert (download.call_args[0], download.call_args[1]["revision"]) == (("team/model",), "v2")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_close(model(TOKENS).logits, reference(TOKENS).logits)


HEAD = "lm_head.weight"
FAULTS = {
    "but their stored values differ": lambda state: (
        state | {HEAD: state[HEAD].index_fill(0, torch.tensor(49), 1)}
    ),
    r"is \[50, 24\] in the model, but \[3, 24\]": lambda state: state | {HEAD: state[HEAD][:3]},
    "is quantised to I8": lambda state: state | {HEAD: state[HEAD].to(torch.int8)},
    "qweight is quantised": lambda state: state | {"lm_head.qweight": state[HEAD].int()},
    "is for another model": lambda state: {"other": state[HEAD]},
}


@pytest.mark.parametrize("message", FAULTS)
@on_ranks(2)
def test_weights_that_do_not_fit_change_nothing(message, tmp_path):
    saved(MODELS["llama"](), tmp_path, FAULTS[message])
    reference = MODELS["llama"]()
    model = wrap("fully_shard", copy.deepcopy(reference))
    with pytest.raises((ValueError, RuntimeError), match=message):
        load_pretrained(model, tmp_path)
    assert_same_weights(model, reference)


@on_ranks(2)
def test_what_is_not_there_is_named(tmp_path):
    def make():
        net = Net()
        net.blocks.register_buffer("table", torch.ones(3), persistent=False)
        return net

    with pytest.raises(FileNotFoundError, match="has no weights in safetensors"):
        load_pretrained(blank(make), tmp_path)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        load_pretrained(blank(make), tmp_path / "absent")
    saved(Net(), tmp_path, dict)
    with pytest.raises(ValueError, match=r"lack blocks\.table, which the model doesn't initialise"):
        load_pretrained(blank(make), tmp_path)
    _, said = load(blank(make).to_empty(device="cpu"), tmp_path)
    assert ("blocks.table" in said) == (dist.get_rank() == 0)
    cut_short = tmp_path / f"{dist.get_rank()}.safetensors"
    cut_short.write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        load_pretrained(blank(make), cut_short)
