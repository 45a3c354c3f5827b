"""Frozen parameters are stored once, and can still be thawed."""

import contextlib
import copy
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy
from toy import (
    Net,
    assert_same_weights,
    batch,
    every_kind,
    loss_of,
    mean_loss,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import EMA, FusedAdam, load_checkpoint, save_checkpoint
from shardwright.torch._units.wrapping import wrapping_of
from support.devices import DEVICE, any_device
from support.ranks import on_ranks


def partly_frozen():
    model = Net().requires_grad_(False)
    model.head.requires_grad_()
    for block in model.blocks:
        block.norm.weight.requires_grad_()
    return model


def half_loss(model, step, rank):
    return (model(batch(step, rank).bfloat16()).float() - 1).square().mean()


def half_twins(kind):
    """The second is frozen only once it is wrapped, so it has masters and room for all."""
    torch.manual_seed(0)
    model = partly_frozen().to(DEVICE, torch.bfloat16)
    twin = wrap(kind, copy.deepcopy(model).requires_grad_())
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        theirs.requires_grad_(ours.requires_grad)
    return wrap(kind, model), twin


def stored_types(model):
    return {(param.requires_grad, param._shards.buffer.dtype) for param in model.parameters()}


def trained(model):
    return [param for param in model.parameters() if param.requires_grad]


def frozen_count(model):
    return len(wrapping_of(next(model.parameters())).engine.frozen)


@any_device
@every_kind
@on_ranks(2)
def test_halves_need_no_master_until_they_are_thawed(kind):
    models = half_twins(kind)
    assert stored_types(models[0]) == {(False, torch.bfloat16), (True, torch.float32)}
    for model in models:
        with torch.no_grad():
            model.first.weight.mul_(0.7)
            model.first.bias[3] = 2
        optimizer = FusedAdam(trained(model), lr=0.01)
        train(model, optimizer, range(2), half_loss)
        model.first.requires_grad_()
        optimizer.add_param_group({"params": list(model.first.parameters())})
        train(model, optimizer, range(2, 5), half_loss)
    assert stored_types(models[0]) == {(False, torch.bfloat16), (True, torch.float32)}
    assert_same_weights(*models, rtol=0, atol=0)


@any_device
@on_ranks(2)
def test_mixed_precision_rounds_no_frozen_weight():
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    model, reference = pair("fully_shard", partly_frozen, mp_policy=policy)
    train(model, sgd(trained(model)), range(2))
    assert frozen_count(model) == 8
    assert torch.equal(model.state_dict()["first.weight"], reference.first.weight)


@any_device
@sharded
@on_ranks(2)
def test_thawing_between_micro_batches(kind):
    model, reference = pair(kind, partly_frozen)
    for step in range(3):
        for each in (model, reference):
            each.first.requires_grad_(step > 0)
        if kind == "fully_shard":
            model.set_requires_gradient_sync(step == 2)
        with model.no_sync() if kind == "class" and step < 2 else contextlib.nullcontext():
            loss_of(model, step, dist.get_rank()).backward()
        mean_loss(reference, step).backward()
    for each in (model, reference):
        sgd(each.parameters()).step()
    assert_same_weights(model, reference)


@any_device
@on_ranks(2)
def test_plain_weights_take_their_views_along_when_thawed():
    with mock.patch("shardwright.torch._training.wrap._is_room_free", return_value=False):
        model, reference = pair("ddp", partly_frozen)
    views = model.state_dict()
    train_both(model, reference)
    assert frozen_count(model) == 8
    for each in (model, reference):
        each.requires_grad_()
    train_both(model, reference)
    assert frozen_count(model) == 0
    assert torch.equal(views["first.weight"], model.first.weight)


@any_device
@on_ranks(2)
def test_a_rank_that_has_run_out_thaws_too():
    model, reference = pair("class", partly_frozen)
    optimizer, theirs = sgd(model.parameters()), sgd(reference.parameters())
    with model.join(divide_by_initial_world_size=False):
        if dist.get_rank() == 0:
            model.first.requires_grad_()
            train(model, optimizer, range(2))
    reference.first.requires_grad_()
    train(reference, theirs, range(2), lambda each, step, _: loss_of(each, step, 0))
    assert_same_weights(model, reference)


@any_device
@pytest.mark.parametrize("was_thawed", [False, True])
@on_ranks(2)
def test_checkpoints_lose_nothing(tmp_path, was_thawed):
    source, _ = half_twins("class")
    source.requires_grad_(True) if was_thawed else source.first.weight.data.mul_(2)
    train(source, FusedAdam(trained(source)), range(2), half_loss)
    save_checkpoint(tmp_path / "saved", source)
    model, _ = half_twins("class")
    load_checkpoint(tmp_path / "saved", model)
    assert ((False, torch.bfloat16) in stored_types(model)) != was_thawed
    for ours, theirs in zip(model.parameters(), source.parameters(), strict=True):
        assert torch.equal(ours._shards.buffer.float(), theirs._shards.buffer.float())


@any_device
@on_ranks(2)
def test_an_average_and_an_optimizer_of_all_parameters(tmp_path):
    models = half_twins("fully_shard")
    averages = []
    for model in models:
        optimizer = FusedAdam(model.parameters(), lr=0.01)
        averages.append(EMA(model, 0.5))
        save_checkpoint(tmp_path / "saved", model, optimizer, ema=averages[-1])
        train(model, optimizer, range(2), half_loss)
        averages[-1].update()
    assert_same_weights(*averages, rtol=0, atol=0)


@any_device
@on_ranks(2)
def test_an_average_has_no_master_until_the_model_has(tmp_path):
    models = half_twins("fully_shard")
    averages = [EMA(model, 0.5) for model in models]
    for each in (models[0], averages[0].module):
        assert each.first.weight._shards.buffer.dtype is torch.bfloat16
    for model, average in zip(models, averages, strict=True):
        model.first.requires_grad_()
        train(model, FusedAdam(trained(model), lr=0.01), range(2), half_loss)
        average.update()
    assert_same_weights(*averages, rtol=0, atol=0)
    save_checkpoint(tmp_path / "saved", models[0], ema=averages[0])
    model = half_twins("fully_shard")[0]
    average = EMA(model, 0.5)
    load_checkpoint(tmp_path / "saved", model, ema=average)
    for each in (average, averages[0]):
        each.update()
    assert_same_weights(average, averages[0], rtol=0, atol=0)
