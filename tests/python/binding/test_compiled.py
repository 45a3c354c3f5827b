"""torch.compile makes one graph for all of a sharded Llama's blocks, and changes no result."""

import copy

import pytest
import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from toy import Block, assert_same_weights, batch, pair, sgd, train, train_both

from shardwright.torch import MixedPrecisionPolicy, fully_shard
from shardwright.torch._engine import model as engine_module
from support.ranks import on_ranks
from support.soak import SOAK, only_in_soak

BF16 = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
# Trying each kind of vector instruction and precompiling headers take far longer than the kernels.
QUICK_INDUCTOR = {} if SOAK else {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}


def counting(backend="aot_eager"):
    torch.compiler.reset()
    return CompileCounterWithBackend(backend)


def llama():
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=2, tie_word_embeddings=True, use_cache=False
    )
    return transformers.LlamaForCausalLM(config).train()


def llama_loss(model, step, rank):
    ids = torch.randint(64, (2, 8), generator=torch.Generator().manual_seed(10 * step + rank))
    return model(input_ids=ids, labels=ids).loss


def prepared(model, steps, backend, **options):
    """Takes each block through `steps`, and shards the root."""
    layers = model.model.layers
    actions = {
        "shard": lambda block: fully_shard(block, **options),
        "compile": lambda block: torch.compile(block, backend=backend, fullgraph=True),
        "in-place": lambda block: block.compile(backend=backend, fullgraph=True) or block,
        "recompute": checkpoint_wrapper,
    }
    for step in steps.split():
        for index, block in enumerate(layers):
            layers[index] = actions[step](block)
    return fully_shard(model, **options)


def check_training(model, reference, is_reference=True, **tolerances):
    train(model, sgd(model.parameters()), range(3), llama_loss)
    train(reference, sgd(reference.parameters()), range(3), llama_loss, is_reference)
    weights = [[each.detach() + 0 for each in net.parameters()] for net in (model, reference)]
    torch.testing.assert_close(*weights, **({"rtol": 1e-5, "atol": 2e-6} | tolerances))


@pytest.mark.parametrize(
    ("steps", "transport"),
    [
        pytest.param("compile shard", "mapped", marks=only_in_soak),
        pytest.param("shard compile", "hosts", marks=only_in_soak),
        pytest.param("shard in-place", "messages", marks=only_in_soak),
        pytest.param("in-place", "mapped", marks=only_in_soak),
        ("recompute compile shard", "hosts"),
        pytest.param("shard recompute compile", "mapped", marks=only_in_soak),
        pytest.param("in-place shard recompute", "hosts", marks=only_in_soak),
    ],
)
@on_ranks(2)
def test_one_graph_serves_all_blocks_and_steps(steps, transport):
    reference, backend = llama(), counting()
    check_training(prepared(copy.deepcopy(reference), steps, backend), reference)
    assert backend.frame_count == 1


@pytest.mark.parametrize(
    "steps", ["shard compile", pytest.param("in-place shard", marks=only_in_soak)]
)
@on_ranks(2)
def test_mixed_precision_with_the_recomputation_of_transformers(steps):
    first, backend = llama(), counting()
    first.gradient_checkpointing_enable()
    model = prepared(copy.deepcopy(first), steps, backend, mp_policy=BF16)
    check_training(model, prepared(first, "shard", None, mp_policy=BF16), False, atol=1e-3)
    assert backend.frame_count == 1


@pytest.mark.parametrize("transport", ["mapped", pytest.param("hosts", marks=only_in_soak)])
@on_ranks(2)
def test_a_whole_model(transport):
    reference, backend = llama(), counting("eager")
    model = torch.compile(prepared(copy.deepcopy(reference), "shard", None), backend=backend)
    check_training(model, reference)
    with_attention = [each for each in backend.graphs if "scaled_dot_product" in each.code]
    assert [each.code.count("nn.linear(") for each in with_attention] == [7]
    graph_count = backend.frame_count
    llama_loss(model, 3, 0).backward()
    assert backend.frame_count == graph_count


@on_ranks(2)
def test_inductor():
    model, reference = pair("fully_shard", mp_policy=BF16), pair("fully_shard", mp_policy=BF16)[0]
    model, backend = model[0], counting("inductor")
    for index, block in enumerate(model.blocks):
        model.blocks[index] = torch.compile(
            checkpoint_wrapper(block), backend=backend, fullgraph=True
        )
    with torch._inductor.config.patch({"compile_threads": 1, **QUICK_INDUCTOR}):
        train(model, sgd(model.parameters()), range(3))
    train(reference, sgd(reference.parameters()), range(3))
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours.full_tensor(), theirs.full_tensor(), rtol=0, atol=4e-3)
    assert backend.frame_count == 1


@pytest.mark.parametrize("kind", ["fully_shard", "class"])
@on_ranks(2)
def test_a_model_of_one_unit_is_one_graph(kind):
    def make():
        return nn.Sequential(Block(), Block())

    (model, reference), backend = pair(kind, make, units=()), counting()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    train(compiled, sgd(model.parameters()), range(2))
    train(reference, sgd(reference.parameters()), range(2), is_reference=True)
    assert_same_weights(model, reference)
    assert backend.frame_count == 1


@pytest.mark.parametrize("transport", ["hosts"])
@on_ranks(2)
def test_no_copy_of_the_weights_waits_for_backward(transport):
    (model, reference), backend = pair("fully_shard"), counting()
    for block in model.blocks:
        block.compile(backend=backend, fullgraph=True)
    train_both(model, reference)
    loss = model(batch(0)).sum()
    engine = model._wrappings()[0].engine
    assert not [source for source in engine_module._lent.values() if source[0] is engine]
    with torch.no_grad():
        model.blocks[1].linear.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, model.first.weight)
    if dist.get_rank() == 0:
        with torch.no_grad():
            reference.blocks[1].linear.weight.mul_(2)
            torch.testing.assert_close(model(batch(0)), reference(batch(0)))
    dist.barrier()
