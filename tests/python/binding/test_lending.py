"""A unit's forward computes with plain tensors, and may still do all that it likes with them."""

import copy
from unittest import mock

import pytest
import torch
from torch import nn
from torch.func import functional_call, jacrev, vmap
from toy import (
    WIDTH,
    Block,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_transport,
    loss_of,
    pair,
    sgd,
    sharded,
    train,
    train_both,
)

from shardwright.torch import MixedPrecisionPolicy, ShardedTensor
from shardwright.torch._tensor import dispatch
from support.ranks import on_ranks


def net_that(act):
    """Its blocks call `act` before they compute, and add what it returns."""

    class Acting(Block):
        def forward(self, x):
            extra = act(self, x)
            return super().forward(x) + (0 if extra is None else extra)

    return lambda: Net(Acting)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
@on_ranks(2)
def test_no_operation_of_either_pass_comes_to_python(dtype):
    model = pair("fully_shard", mp_policy=MixedPrecisionPolicy(dtype))[0]
    with mock.patch.object(dispatch, "operation_of", wraps=dispatch.operation_of) as seen:
        loss_of(model, 0, None).backward()
    assert {call.args[0].__name__ for call in seen.call_args_list} <= {"detach.default"}
    assert all(type(param) is ShardedTensor for param in model.parameters())


def scale_data(block, _):
    block.linear.weight.data *= 0.9


def assign_data(block, _):
    block.linear.weight.data = block.linear.weight.data * 0.9


@torch.no_grad()
def write_in_place(block, _):
    block.linear.weight[1].fill_(0.5)
    block.linear.bias.mul_(0.9).add_(block.norm.weight, alpha=0.1)


def write_while_holding(block, x):
    held = block.norm.weight.view(1, WIDTH)
    block.norm.weight.data.mul_(0.9)
    return x * held


@torch.no_grad()
def write_to_views(block, _):
    block.linear.weight.view(-1).mul_(0.9)
    block.linear.weight.T[2].fill_(0.25)
    torch.chunk(block.linear.bias, 2)[1].add_(0.1)


@torch.no_grad()
def write_to_each_row(block, _):
    for row in block.linear.weight:
        row.mul_(0.9)


def write_to_the_data_of_a_view(block, _):
    """This counts no version."""
    block.linear.weight.t().data.mul_(0.9)


@torch.no_grad()
def write_by_functions(block, _):
    weight, bias, scale = block.linear.weight, block.linear.bias, block.norm.weight
    torch.mul(weight, 0.9, out=weight)
    torch._foreach_add_([bias, scale], 0.1)
    nn.functional.hardtanh(bias, -0.2, 0.2, inplace=True)


def differentiate(block, x):
    weight = block.linear.weight
    inner = (block.linear(x) + weight[0] + x @ weight.T).square().mean()
    return x @ torch.autograd.grad(inner, weight, create_graph=True)[0]


def freeze(block, _):
    block.linear.weight.requires_grad = False


def read_in_all_ways(block, x):
    weight = block.linear.weight
    assert isinstance(weight, nn.Parameter)
    return weight[0] + weight.detach()[1] + x @ weight.T


def transform(block, x):
    lent = functional_call(block.linear, {"bias": block.norm.weight}, x)
    return lent + vmap(jacrev(block.linear))(x).sum(-1)


def train_in_turns(model, reference):
    """One forward a step on both sides, since these forwards change the model."""
    for net in (model, reference):
        train(net, sgd(net.parameters()), range(3), lambda net, step, _: loss_of(net, step, 0))
    assert_same_weights(model, reference, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "act",
    [
        scale_data,
        assign_data,
        write_in_place,
        write_while_holding,
        write_to_views,
        write_to_the_data_of_a_view,
        write_to_each_row,
        write_by_functions,
        differentiate,
        freeze,
        read_in_all_ways,
        transform,
    ],
    ids=lambda act: act.__name__,
)
@on_ranks(2)
def test_what_a_forward_does_with_its_parameters(act):
    train_in_turns(*pair("fully_shard", net_that(act)))


@pytest.mark.parametrize(
    "act",
    [read_in_all_ways, scale_data, write_to_views, write_to_the_data_of_a_view],
    ids=lambda act: act.__name__,
)
@on_ranks(2)
def test_what_a_compiled_forward_does_with_them(act):
    torch.compiler.reset()
    model, reference = pair("fully_shard", net_that(act))
    for block in model.blocks:
        block.compile(backend="aot_eager", fullgraph=act is read_in_all_ways)
    train_in_turns(model, reference)


@pytest.mark.parametrize("act", [read_in_all_ways, write_to_views], ids=lambda act: act.__name__)
@on_ranks(2)
def test_a_compiled_function_in_a_forward(act):
    torch.compiler.reset()
    compiled = torch.compile(act, backend="aot_eager")
    model = pair("fully_shard", net_that(compiled))[0]
    train_in_turns(model, pair("fully_shard", net_that(act))[1])


@on_ranks(2)
def test_a_write_that_bypasses_the_shards_is_an_error():
    def write_as_an_extension(block, _):
        with torch.no_grad(), torch._C.DisableTorchFunctionSubclass():
            block.linear.weight.view(-1).zero_()

    model = pair("fully_shard", net_that(write_as_an_extension))[0]
    with pytest.raises(RuntimeError, match=r"blocks\.0\.linear\.weight was changed during a"):
        model(batch(0))


@on_ranks(2)
def test_an_input_keeps_its_subclass():
    class Marked(torch.Tensor):
        pass

    model, reference = pair("fully_shard")
    output = model(batch(0).as_subclass(Marked))
    assert type(output) is Marked
    assert_close(output.as_subclass(torch.Tensor), reference(batch(0)))


@on_ranks(2)
@torch.no_grad()
def test_an_encoder_in_evaluation_skips_padding():
    def make():
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True)
        return nn.TransformerEncoder(layer, 1).eval()

    is_padding = torch.tensor([[False, False], [False, True]], device=batch(0).device)
    nets = pair("fully_shard", make)
    assert_close(*(net(batch(0).view(2, 2, -1), src_key_padding_mask=is_padding) for net in nets))


@on_ranks(2)
def test_attributes_hooks_and_gradients_are_the_parameter_s():
    seen = []

    def act(block, _):
        weight = block.linear.weight
        weight.calls = getattr(weight, "calls", 0) + 1
        seen.append(weight.grad is not None)

    model = pair("fully_shard", net_that(act))[0]
    for step in range(2):
        loss_of(model, step, None).backward()
    assert (model.blocks[0].linear.weight.calls, seen) == (2, [False, False, True, True])


@every_transport
@on_ranks(2)
def test_a_parameter_that_outlives_the_forward_follows_the_weights(transport):
    kept = []
    model = pair("fully_shard", net_that(lambda block, _: kept.append(block.norm.bias)))[0]
    train(model, sgd(model.parameters()), range(2))
    assert_close(kept[0] + 0, model.blocks[0].norm.bias.full_tensor())


@on_ranks(2)
def test_a_step_between_forward_and_backward_is_pytorch_s_error():
    model = pair("fully_shard")[0]
    early = loss_of(model, 0, None)
    train(model, sgd(model.parameters()), [1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(early, model.first.weight)


@sharded
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@on_ranks(2)
def test_a_forward_that_fails_leaves_the_parameters(kind, error):
    errors = [error]

    def fail_once(*_):
        if errors:
            raise errors.pop()

    model, reference = pair(kind, net_that(fail_once))
    params = list(model.parameters())
    with pytest.raises(error):
        model(batch(0))
    assert_same_weights(copy.deepcopy(model), reference)
    assert_same_weights(model, reference)
    assert all(now is before for now, before in zip(model.parameters(), params, strict=True))
    train_both(model, reference)
