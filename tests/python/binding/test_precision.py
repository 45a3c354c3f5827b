"""Mixed precision gives what casting by hand gives."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint
from toy import (
    Block,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    every_transport,
    loss_of,
    pair,
    sgd,
    sharded,
    train,
    train_both,
)

from shardwright.torch import MixedPrecision, MixedPrecisionPolicy, ShardingStrategy
from support.ranks import on_ranks

half_types = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def policy(kind, dtype):
    if kind == "fully_shard":
        return {"mp_policy": MixedPrecisionPolicy(dtype, torch.float32)}
    return {"mixed_precision": MixedPrecision(dtype, torch.float32, dtype)}


def forward_by_hand(model, x, dtype):
    return functional_call(
        model, {n: p.to(dtype) for n, p in model.named_parameters()}, x.to(dtype)
    )


def train_by_hand(reference, forward, steps):
    """Each rank's gradient is rounded by itself, then all are averaged in fp32."""
    optimizer = sgd(reference.parameters())
    for step in steps:
        grads = [
            torch.autograd.grad(loss_of(forward, step, rank), list(reference.parameters()))
            for rank in range(dist.get_world_size())
        ]
        for param, *parts in zip(reference.parameters(), *grads, strict=True):
            param.grad = (sum(part.float() for part in parts) / len(parts)).to(param.dtype)
        optimizer.step()


class PartlyRecomputed(Block):
    recomputes = False

    def forward(self, x):
        inner = (
            checkpoint(self.linear, x, use_reentrant=False) if self.recomputes else self.linear(x)
        )
        return x + self.norm(inner)


@every_transport
@every_kind
@half_types
@on_ranks(2)
def test_a_policy_computes_in_low_precision_on_fp32_weights(kind, dtype, transport):
    model, reference = pair(kind, lambda: Net(PartlyRecomputed), **policy(kind, dtype))
    model.blocks[1].recomputes = True
    train(model, sgd(model.parameters()), range(3))
    train_by_hand(reference, lambda x: forward_by_hand(reference, x, dtype), range(3))
    assert_same_weights(model, reference)
    expected = forward_by_hand(reference, batch(0), dtype)
    assert model.first.weight.dtype is model.first.weight.grad.dtype is torch.float32
    with torch.no_grad():
        assert torch.equal(model(batch(0)), expected)
        assert torch.equal(copy.deepcopy(model)(batch(0)), expected)
        model.head.weight.zero_()
        assert torch.equal(model(batch(0))[0], reference.head.bias.to(dtype))


@on_ranks(2)
def test_policies_may_differ_between_units():
    from shardwright.torch import fully_shard

    model = nn.Sequential(Block(), Block())
    reference = copy.deepcopy(model)
    fully_shard(model[0], mp_policy=MixedPrecisionPolicy(torch.float16, output_dtype=torch.float32))
    fully_shard(model[1])
    fully_shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, cast_forward_inputs=False))
    expected = reference[1](forward_by_hand(reference[0], batch(0), torch.float16).float())
    assert torch.equal(model(batch(0)), expected)


@every_kind
@half_types
@on_ranks(2)
def test_autocast(kind, dtype):
    def loss(model, step, rank):
        with torch.autocast("cpu", dtype):
            return loss_of(model, step, rank)

    train_both(*pair(kind), loss=loss)


@every_kind
@on_ranks(2)
def test_a_model_that_is_stored_in_bf16(kind):
    model, reference = pair(kind, lambda: Net().bfloat16())

    def loss(net, step, rank):
        return loss_of(lambda x: net(x.bfloat16()), step, rank)

    train(model, sgd(model.parameters()), range(2), loss)
    train_by_hand(reference, lambda x: reference(x.bfloat16()), range(2))
    assert model.first.weight.grad.dtype is torch.bfloat16
    assert_same_weights(model, reference, atol=0, rtol=0)


@on_ranks(2)
def test_a_policy_without_sharding():
    options = policy("class", torch.bfloat16) | {"sharding_strategy": ShardingStrategy.NO_SHARD}
    model, reference = pair("class", **options)
    assert torch.equal(model(batch(0)), forward_by_hand(reference, batch(0), torch.bfloat16))


@sharded
@on_ranks(2)
def test_the_scaler_s_older_name(kind):
    model, reference = pair(kind)
    with pytest.warns(FutureWarning):
        scaler = torch.cpu.amp.GradScaler()
    optimizer = sgd(model.parameters())
    scaler.scale(loss_of(model, 0, None)).backward()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    scaler.step(optimizer)
    norms = []

    def clip(net):
        norms.append(nn.utils.clip_grad_norm_(net.parameters(), 0.1))

    train(reference, sgd(reference.parameters()), [0], is_reference=True, before_step=clip)
    assert_close(norm, norms[0])
    assert_same_weights(model, reference)
