"""transformers' models, unedited."""

import itertools

import pytest
import torch
import torch.distributed as dist
import transformers as tf
from toy import assert_close, assert_same_weights, every_kind, pair, sharded, train_both

from shardwright.torch import FusedLAMB, GradScaler, load_checkpoint, save_checkpoint
from support.ranks import on_ranks
from support.reference import Lamb

VOCAB = 50
SIZES = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TOKENS = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
MODELS = {
    "bert": lambda: tf.BertForMaskedLM(tf.BertConfig(**SIZES, **NO_DROPOUT, **TOKENS)),
    "gpt2": lambda: tf.GPT2LMHeadModel(
        tf.GPT2Config(
            n_embd=24, n_layer=2, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **TOKENS
        )
    ),
    "llama": lambda: tf.LlamaForCausalLM(
        tf.LlamaConfig(**SIZES, **TOKENS, num_key_value_heads=1, tie_word_embeddings=True)
    ),
    "t5": lambda: tf.T5ForConditionalGeneration(
        tf.T5Config(
            vocab_size=VOCAB,
            d_model=24,
            d_kv=8,
            d_ff=32,
            num_layers=2,
            dropout_rate=0,
            decoder_start_token_id=0,
        )
    ),
    "vit": lambda: tf.ViTForImageClassification(tf.ViTConfig(**SIZES, image_size=8, patch_size=4)),
}


def wrapped_pair(kind, name):
    blocks = (tf.modeling_layers.GradientCheckpointingLayer,)
    return pair(kind, lambda: MODELS[name]().train(), units=blocks)


def loss(model, step, rank):
    generator = torch.Generator().manual_seed(100 * step + rank)
    if model.config.model_type == "vit":
        images = torch.randn(3, 3, 8, 8, generator=generator)
        return model(images, labels=torch.tensor([0, 1, rank])).loss
    ids = torch.randint(3, VOCAB, (3, 7), generator=generator)
    return model(input_ids=ids, labels=ids).loss


@every_kind
@pytest.mark.parametrize("name", MODELS)
@on_ranks(2)
def test_training(kind, name):
    model, reference = wrapped_pair(kind, name)
    train_both(model, reference, lambda params: torch.optim.SGD(params, 0.02, 0.9), loss=loss)


@sharded
@pytest.mark.parametrize("transport", ["mapped", "messages"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "t5"])
@on_ranks(2)
def test_one_rank_generates_and_saves(kind, name, transport, tmp_path):
    model, reference = wrapped_pair(kind, name)
    model.gradient_checkpointing_enable()
    train_both(model, reference, lambda params: torch.optim.SGD(params, 0.02), [0], loss=loss)
    if dist.get_rank() == 0:
        options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True}
        ours, theirs = (
            each.eval().generate(torch.tensor([[5, 6, 7]]), **options)
            for each in (model, reference)
        )
        assert torch.equal(ours.sequences, theirs.sequences)
        assert_close(ours.logits, theirs.logits, atol=1e-5)
        model.save_pretrained(tmp_path)
        loaded, report = type(reference).from_pretrained(tmp_path, output_loading_info=True)
        assert not any(report.values()), report
        assert loaded.config.architectures == [type(reference).__name__]
        assert_same_weights(loaded, reference)
    dist.barrier()


@on_ranks(2)
def test_bert_under_ddp_in_fp16_with_lamb_accumulation_and_a_resume(tmp_path):
    def training(model, make_optimizer, scaler):
        params = list(model.parameters())
        groups = [
            {"params": [param for param in params if param.dim() > 1], "weight_decay": 0.01},
            {"params": [param for param in params if param.dim() <= 1], "weight_decay": 0.0},
        ]
        optimizer = make_optimizer(groups)
        scheduler = tf.get_polynomial_decay_schedule_with_warmup(optimizer, 2, 6, power=0.5)
        return model, optimizer, {"scheduler": scheduler, "scaler": scaler}

    def run(model, optimizer, parts, steps, ranks):
        for step in steps:
            for micro, rank in itertools.product(range(2), ranks):
                with torch.autocast("cpu", torch.float16):
                    value = loss(model, 2 * step + micro, rank)
                # The scale that a rank's backward starts from decides how fp16 rounds.
                parts["scaler"].scale(value / 2).backward()
            for param in model.parameters():
                param.grad /= len(ranks)
            parts["scaler"].step(optimizer)
            parts["scaler"].update()
            parts["scheduler"].step()
            optimizer.zero_grad()

    def ours(seed):
        model = pair("ddp", MODELS["bert"], seed, find_unused_parameters=True)[0]
        return training(model, lambda groups: FusedLAMB(groups, 0.01, eps=1e-3), GradScaler("cpu"))

    torch.manual_seed(0)
    scaler = torch.amp.GradScaler("cpu")
    theirs = training(MODELS["bert"](), lambda groups: Lamb(groups, 0.01, 1.0, eps=1e-3), scaler)
    run(*theirs, range(6), range(2))
    model, optimizer, parts = ours(0)
    run(model, optimizer, parts, range(3), [dist.get_rank()])
    save_checkpoint(tmp_path / "saved", model, optimizer, **parts)
    model, optimizer, parts = ours(1)
    load_checkpoint(tmp_path / "saved", model, optimizer, **parts)
    run(model, optimizer, parts, range(3, 6), [dist.get_rank()])
    assert parts["scaler"].get_scale() == scaler.get_scale()
    # Weights that differ in fp32's last bit may round to different halves.
    assert_same_weights(model, theirs[0], atol=1e-4)
