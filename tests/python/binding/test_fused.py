"""The engine's own optimizers, scaler and moving average."""

import copy

import pytest
import torch
import torch.distributed as dist
from toy import (
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    every_transport,
    loss_of,
    pair,
    sgd,
    train,
    wrap,
)

from shardwright.torch import EMA, FusedAdam, FusedLAMB, GradScaler
from support.ranks import on_ranks
from support.reference import Lamb


def groups_of(model):
    params = list(model.parameters())
    return [
        {"params": [param for param in params if param.dim() > 1], "weight_decay": 0.1},
        {"params": [param for param in params if param.dim() <= 1], "weight_decay": 0.0},
    ]


# A large eps makes the step depend on the gradient's scale.
OPTIMIZERS = {
    "adamw": (
        lambda groups: FusedAdam(groups, 0.01, eps=1e-2),
        lambda groups: torch.optim.AdamW(groups, 0.01, eps=1e-2),
    ),
    "adam": (
        lambda groups: FusedAdam(groups, 0.01, eps=1e-2, adam_w_mode=False),
        lambda groups: torch.optim.Adam(groups, 0.01, eps=1e-2),
    ),
    "lamb": (
        lambda groups: FusedLAMB(groups, 0.01, eps=1e-2, max_grad_norm=0.5),
        lambda groups: Lamb(groups, 0.01, 0.5, eps=1e-2),
    ),
}


def optimizers_for(name, model, reference):
    return [
        make(groups_of(net)) for make, net in zip(OPTIMIZERS[name], (model, reference), strict=True)
    ]


@every_transport
@every_kind
@pytest.mark.parametrize("name", OPTIMIZERS)
@on_ranks(2)
def test_against_the_reference_with_a_schedule(kind, name, transport):
    models = pair(kind)
    optimizers = optimizers_for(name, *models)
    for model, optimizer, is_reference in zip(models, optimizers, (False, True), strict=True):
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)
        for step in range(3):
            train(model, optimizer, [step], is_reference=is_reference)
            schedule.step()
    assert_same_weights(*models)


@every_kind
@pytest.mark.parametrize("scaler_class", [GradScaler, torch.amp.GradScaler], ids=["ours", "stock"])
@pytest.mark.parametrize("unscales", [False, True])
@on_ranks(2)
def test_an_overflow_on_one_rank(kind, scaler_class, unscales):
    model, reference = pair(kind)
    ours, theirs = optimizers_for("lamb", model, reference)
    scaler = scaler_class("cpu", init_scale=1024)
    for step in range(4):
        ours.zero_grad()
        loss = loss_of(model, step, None)
        if step == 1 and dist.get_rank() == 0:
            loss = loss + model.first.weight[-1, -1] * 1e38
        scaler.scale(loss).backward()
        if unscales:
            scaler.unscale_(ours)
        scaler.step(ours)
        scaler.update()
    train(reference, theirs, [0, 2, 3], is_reference=True)
    assert scaler.get_scale() == 512
    assert ours.param_groups[0]["step"] == 3
    assert_same_weights(model, reference)


@every_kind
@pytest.mark.parametrize("source", ["own", "torch.optim"])
@on_ranks(2)
def test_state_dicts(kind, source):
    model, reference = pair(kind)
    ours, theirs = optimizers_for("adamw", model, reference)
    train(model, ours, range(2))
    train(reference, theirs, range(2), is_reference=True)
    state = copy.deepcopy((ours if source == "own" else theirs).state_dict())
    train(model, ours, [7])
    model.load_state_dict(reference.state_dict())
    ours.load_state_dict(state)
    train(model, ours, range(2, 4))
    train(reference, theirs, range(2, 4), is_reference=True)
    assert_same_weights(model, reference)


@on_ranks(2)
def test_a_model_that_is_wrapped_late_or_never():
    model = Net()
    reference = copy.deepcopy(model)
    ours, theirs = optimizers_for("lamb", model, reference)
    train(model, ours, range(2), is_reference=True)
    train(wrap("class", model), ours, range(2, 4))
    train(reference, theirs, range(4), is_reference=True)
    assert_same_weights(model, reference)


@on_ranks(2)
def test_refusals():
    first, second = pair("class")[0], pair("class")[0]
    with pytest.raises(NotImplementedError, match="several models"):
        FusedAdam([*first.parameters(), *second.parameters()]).step()
    with pytest.raises(NotImplementedError, match="amsgrad"):
        FusedLAMB(first.parameters(), amsgrad=True)
    with pytest.raises(ValueError, match="EMA needs a model that is wrapped"):
        EMA(Net())


@every_transport
@every_kind
@on_ranks(2)
def test_the_moving_average(kind, transport):
    model, reference = pair(kind)
    ema, expected = EMA(model, 0.8), copy.deepcopy(reference)
    ours, theirs = sgd(model.parameters()), sgd(reference.parameters())
    for step in range(3):
        train(model, ours, [step])
        ema.update()
        train(reference, theirs, [step], is_reference=True)
        for average, param in zip(expected.parameters(), reference.parameters(), strict=True):
            average.data.lerp_(param, 0.2)
        if dist.get_rank() == step:
            assert_close(ema(batch(0)), expected(batch(0)))
    assert_same_weights(ema, expected)
    assert_same_weights(model, reference)
