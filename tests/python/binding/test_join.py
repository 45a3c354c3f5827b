"""Ranks that run out of data at different times."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from toy import (
    assert_same_on_all_ranks,
    assert_same_weights,
    every_kind,
    every_transport,
    loss_of,
    pair,
    sgd,
    sharded,
    train_both,
)

from shardwright.torch import EMA, Error, FusedLAMB, GradScaler
from support.ranks import on_ranks
from support.reference import Lamb


def ranks_with_data(counts, step):
    return [rank for rank, count in enumerate(counts) if step < count]


@every_transport
@every_kind
@pytest.mark.parametrize("counts", [(2, 4), (3, 0)], ids=str)
@pytest.mark.parametrize("divides_by_all", [False, True])
@on_ranks(2)
def test_shards_keep_stepping_at_the_others_rate_and_clipping(
    kind, counts, divides_by_all, transport
):
    model, reference = pair(kind)
    ours, theirs = sgd(model.parameters()), sgd(reference.parameters())
    schedules = [torch.optim.lr_scheduler.StepLR(each, 1, 0.8) for each in (ours, theirs)]
    scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=1)
    for _epoch in range(2):
        with model.join(divide_by_initial_world_size=divides_by_all):
            for step in range(counts[dist.get_rank()]):
                ours.zero_grad(set_to_none=step % 2 == 0)
                scaler.scale(loss_of(model, step, None)).backward()
                scaler.unscale_(ours)
                nn.utils.clip_grad_norm_(model.parameters(), 1.5 if step % 2 else 0.25)
                scaler.step(ours)
                scaler.update()
                schedules[0].step()
        for step in range(max(counts)):
            ranks = ranks_with_data(counts, step)
            theirs.zero_grad()
            total = sum(loss_of(reference, step, rank) for rank in ranks)
            (total / (2 if divides_by_all else len(ranks))).backward()
            nn.utils.clip_grad_norm_(reference.parameters(), 1.5 if step % 2 else 0.25)
            theirs.step()
            schedules[1].step()
        assert_same_weights(model, reference)
    assert scaler.get_scale() == 4 * 4 ** max(counts)


@every_kind
@on_ranks(3)
def test_fused_steps_averages_and_accumulation(kind):
    counts = (1, 3, 2)
    model, reference = pair(kind)
    ours = FusedLAMB(model.parameters(), lr=0.01, eps=1e-3)
    theirs = Lamb([{"params": reference.parameters(), "weight_decay": 0.01}], 0.01, 1.0, eps=1e-3)
    ema, scaler = EMA(model, 0.5), GradScaler("cpu")
    expected = {name: value.clone() for name, value in reference.state_dict().items()}
    with model.join():
        for step in range(counts[dist.get_rank()]):
            weight = model.token_weight(2)
            with model.no_sync():
                scaler.scale(loss_of(model, step, None) * weight).backward()
            scaler.scale(loss_of(model, step + 10, None) * weight).backward()
            scaler.step(ours)
            scaler.update()
            ours.zero_grad()
            ema.update()
    for step in range(max(counts)):
        ranks = ranks_with_data(counts, step)
        losses = [loss_of(reference, each, rank) for rank in ranks for each in (step, step + 10)]
        theirs.zero_grad()
        (sum(losses) / len(losses)).backward()
        theirs.step()
        for name, value in reference.state_dict().items():
            expected[name].lerp_(value, 0.5)
    assert_same_weights(model, reference)
    reference.load_state_dict(expected)
    assert_same_weights(ema, reference)


@every_kind
@on_ranks(2)
def test_throwing_on_early_termination(kind):
    model, reference = pair(kind)
    with (
        pytest.raises(RuntimeError, match=r"only ranks \[1\] have not exhausted"),
        model.join(throw_on_early_termination=True),
    ):
        for step in range(1 + dist.get_rank()):
            loss_of(model, step, None).backward()
    train_both(model, reference)


@sharded
@on_ranks(2, ends_communicator=True)
def test_what_can_t_be_repeated_says_why_on_every_rank(kind):
    model, _ = pair(kind)
    message = r"join\(\) can't repeat sub_ on a tensor made from the gradient of first\.weight"
    with pytest.raises((RuntimeError, Error), match=message), model.join():
        for step in range(1 + dist.get_rank()):
            loss_of(model, step, None).backward()
            for param in model.parameters():
                param.data -= 0.1 * param.grad


@on_ranks(2)
def test_a_model_that_only_one_rank_has_kept():
    kept = [pair("ddp")[0]][: dist.get_rank()]
    model, _ = pair("ddp")
    with model.join():
        for step in range(1 + dist.get_rank()):
            loss_of(model, step, None).backward()
    assert len(kept) == dist.get_rank()
    assert_same_on_all_ranks(model.head.weight.grad)


@every_kind
@on_ranks(2, ends_communicator=True)
def test_a_step_with_a_closure_can_t_be_repeated(kind):
    model, _ = pair(kind)
    optimizer = sgd(model.parameters())
    with pytest.raises(RuntimeError, match="can't repeat a step with a closure"), model.join():
        for _ in range(1 + dist.get_rank()):
            optimizer.step(lambda: loss_of(model, 0, None).backward())


@every_kind
@on_ranks(2)
def test_one_rank_ends_inside_no_sync(kind):
    model, reference = pair(kind)
    with model.join(), model.no_sync():
        if dist.get_rank() == 1:
            loss_of(model, 0, 1).backward()
    (loss_of(reference, 0, 1) / 2).backward()
    for each in (model, reference):
        sgd(each.parameters()).step()
    assert_same_weights(model, reference)
