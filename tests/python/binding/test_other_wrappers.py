"""PyTorch's own wrappers and helpers, around a wrapped model and inside it."""

import copy
import functools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    apply_activation_checkpointing,
)
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import CustomPolicy
from torch.optim.swa_utils import AveragedModel
from toy import (
    Block,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    loss_of,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import (
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    ShardingStrategy,
    load_checkpoint,
    register_fsdp_forward_method,
    save_checkpoint,
)
from shardwright.torch._tensor import dispatch
from support.ranks import on_ranks


@every_kind
@on_ranks(2)
def test_torch_compile_never_traces_the_binding(kind):
    torch.compiler.reset()
    model, reference = pair(kind)
    compiled = torch.compile(model, backend="eager")
    train(compiled, sgd(compiled.parameters()), range(3))
    train(reference, sgd(reference.parameters()), range(3), is_reference=True)
    assert_same_weights(model, reference)
    assert not torch._dynamo.eval_frame._debug_get_cache_entry_list(dispatch._dispatch)


class Counting(Block):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.rand(()))


@sharded
@pytest.mark.parametrize("is_first", [False, True])
@on_ranks(2)
def test_a_run_resumes_with_recomputing_and_compiling_turned_on_or_off(kind, is_first, tmp_path):
    def decorate(model):
        apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, Block))
        return torch.compile(model, backend="eager")

    torch.manual_seed(0)
    reference = Net(Counting)
    inner = copy.deepcopy(reference)
    model = wrap(kind, decorate(inner)) if is_first else decorate(wrap(kind, inner))
    ours, theirs = sgd(model.parameters()), sgd(reference.parameters())
    train(inner, ours, range(1))
    save_checkpoint(tmp_path / "on", model, ours)

    plain = pair(kind, functools.partial(Net, Counting), seed=1)[0]
    optimizer = sgd(plain.parameters())
    load_checkpoint(tmp_path / "on", plain, optimizer)
    train(plain, optimizer, range(1, 2))
    save_checkpoint(tmp_path / "off", plain, optimizer)

    next(inner.buffers()).zero_()
    load_checkpoint(tmp_path / "off", model, ours)
    train(inner, ours, range(2, 3))
    train(reference, theirs, range(3), is_reference=True)
    assert_same_weights(inner, reference)


@every_kind
@on_ranks(2)
def test_averaged_model(kind):
    model, reference = pair(kind)
    ours, theirs = AveragedModel(model), AveragedModel(reference)
    for step in range(2):
        train_both(model, reference, steps=[step])
        ours.update_parameters(model)
        theirs.update_parameters(reference)
    assert_same_weights(ours, theirs)


@sharded
@on_ranks(2)
def test_sharded_grad_scaler(kind):
    model, reference = pair(kind)
    optimizer, scaler = sgd(model.parameters()), ShardedGradScaler("cpu", init_scale=4.0)
    for step in range(3):
        optimizer.zero_grad()
        loss = loss_of(model, step, None)
        if (step, dist.get_rank()) == (1, 0):
            loss = loss + model.head.bias[0] * torch.inf
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    train(reference, sgd(reference.parameters()), [0, 2], is_reference=True)
    assert_same_weights(model, reference)
    assert scaler.get_scale() == 2


class TwoWays(Net):
    def forward(self, x, skips=False):
        return self.head(self.first(x)) if skips else super().forward(x)

    def features(self, x):
        return self.head(self.blocks(self.first(x)))


@on_ranks(2)
def test_a_registered_method_gets_forward_s_casts():
    policy = MixedPrecisionPolicy(torch.bfloat16, output_dtype=torch.bfloat16)
    model = pair("fully_shard", TwoWays, mp_policy=policy)[0]
    register_fsdp_forward_method(model, "features")
    expected, duplicate = model(batch(0)), copy.deepcopy(model)
    assert_close(model.features(batch(0)), expected)
    nn.init.zeros_(model.head.weight)
    assert_close(duplicate.features(batch(0)), expected)


@on_ranks(2)
def test_a_rank_skips_a_unit_that_has_a_strategy_of_its_own():
    def loss(model, step, rank):
        return model(batch(step, rank), skips=step == rank).square().mean()

    own = {"sharding_strategy": ShardingStrategy.NO_SHARD}
    reference = TwoWays()
    model = FullyShardedDataParallel(
        copy.deepcopy(reference),
        auto_wrap_policy=CustomPolicy(lambda module: isinstance(module, Block) and own),
    )
    train_both(model, reference, loss=loss)
