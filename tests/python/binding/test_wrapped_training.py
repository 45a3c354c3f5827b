"""Ordinary training gives what one unwrapped process gives."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import CustomPolicy, size_based_auto_wrap_policy
from torch.utils.checkpoint import checkpoint
from toy import (
    WIDTH,
    Block,
    Net,
    assert_close,
    assert_same_on_all_ranks,
    assert_same_weights,
    batch,
    every_kind,
    every_transport,
    loss_of,
    mean_loss,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import ShardingStrategy, fully_shard
from support.devices import DEVICE, any_device
from support.ranks import on_ranks


@any_device
@every_transport
@every_kind
@on_ranks(2)
def test_sgd(kind, transport):
    model, reference = pair(kind)
    expected = {"mapped": b"shm", "messages": b"shm", "hosts": b"host"}[transport]
    from shardwright._native import sw

    assert sw.comm_transport(model._wrappings()[0].world) == expected
    train_both(model, reference)


@any_device
@every_transport
@sharded
@on_ranks(2)
def test_more_units_than_stay_fetched(kind, transport):
    train_both(*pair(kind, lambda: nn.Sequential(*(Block() for _ in range(9)))), steps=range(2))


@every_transport
@on_ranks(2)
def test_a_gradient_that_the_script_keeps_outlasts_later_steps(transport):
    model, reference = pair("fully_shard")
    train_both(model, reference, steps=[0])
    kept = model.first.weight.grad, reference.first.weight.grad
    train_both(model, reference, steps=[1, 2])
    assert_close(*kept)


OPTIMIZERS = {
    "nesterov": lambda p, **k: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.1, nesterov=True, **k),
    "adamw": lambda p, **k: torch.optim.AdamW(p, 0.01, eps=1e-3, **k),
    "amsgrad": lambda p, **k: torch.optim.Adam(p, 0.01, (0.9, 0.5), 1e-3, 0.1, amsgrad=True, **k),
    "adagrad": lambda p, **k: torch.optim.Adagrad(p, 0.01, eps=1e-3, **k),
}
OTHER_OPTIMIZERS = ["Adadelta", "Adafactor", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]


@any_device
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("way", ["plain", "foreach", "fused"])
@on_ranks(2)
def test_stock_optimizers_stay_on_their_shards(name, way):
    options = {"foreach": False} if way == "plain" else {way: True}
    model, reference = pair("fully_shard")
    ours, _ = train_both(model, reference, lambda params: OPTIMIZERS[name](params, **options))
    for param, state in ours.state.items():
        for key, value in state.items():
            assert key == "step" or value.local_range == param.local_range


@pytest.mark.parametrize("name", OTHER_OPTIMIZERS)
@pytest.mark.parametrize("foreach", [False, True])
@on_ranks(2)
def test_other_optimizers(name, foreach):
    options = {"eps": 1e-3} if name in ("Adamax", "NAdam", "RAdam", "RMSprop") else {}
    make = getattr(torch.optim, name)
    train_both(*pair("class"), lambda params: make(params, foreach=foreach, **options))


@sharded
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
@on_ranks(2)
def test_an_optimizer_that_needs_whole_tensors(kind):
    model, reference = pair(kind)
    # Muon rounds to bf16, so both get the very same gradient.
    optimizers = [
        torch.optim.Muon([p for p in each.parameters() if p.dim() == 2], lr=0.05)
        for each in (model, reference)
    ]
    for step in range(2):
        model.zero_grad()
        loss_of(model, step, dist.get_rank()).backward()
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            theirs.grad = ours.grad.full_tensor()
        for optimizer in optimizers:
            optimizer.step()
    assert_same_weights(model, reference)


@every_kind
@on_ranks(2)
def test_an_optimizer_made_before_wrapping(kind):
    model, reference = Net(), Net()
    reference.load_state_dict(model.state_dict())
    optimizer = torch.optim.Adagrad(model.parameters(), 0.01, eps=1e-3)
    train(wrap(kind, model), optimizer, range(3))
    theirs = torch.optim.Adagrad(reference.parameters(), 0.01, eps=1e-3)
    train(reference, theirs, range(3), is_reference=True)
    assert_same_weights(model, reference)


@every_transport
@every_kind
@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("syncs", ["always", "last", "never"])
@on_ranks(2)
def test_accumulation(kind, transport, syncs, set_to_none):
    model, reference = pair(kind)
    ours, theirs = sgd(model.parameters()), sgd(reference.parameters())
    for step in (0, 10):
        for micro in range(3):
            if syncs == "always" or (syncs == "last" and micro == 2):
                (loss_of(model, step + micro, dist.get_rank()) / 3).backward()
            else:
                with model.no_sync():
                    (loss_of(model, step + micro, dist.get_rank()) / 3).backward()
            (mean_loss(reference, step + micro) / 3).backward()
        for optimizer in (ours, theirs):
            optimizer.step()
            optimizer.zero_grad(set_to_none)
    assert_same_weights(model, reference)


@every_kind
@on_ranks(2)
def test_ranks_accumulate_different_numbers_weighted_by_tokens(kind):
    model, reference = pair(kind)
    rows = [[3], [4, 1, 2]]

    def summed(net, rank, micro):
        return net(batch(micro, rank)[: rows[rank][micro]]).square().sum()

    mine = rows[dist.get_rank()]
    weight = model.token_weight(sum(mine))
    for micro in range(len(mine) - 1):
        with model.no_sync():
            (summed(model, dist.get_rank(), micro) * weight).backward()
    (summed(model, dist.get_rank(), len(mine) - 1) * weight).backward()
    total = sum(summed(reference, r, m) for r in range(2) for m in range(len(rows[r])))
    (total / 10).backward()
    for each in (model, reference):
        sgd(each.parameters()).step()
    assert_same_weights(model, reference)


@any_device
@every_kind
@pytest.mark.parametrize("norm_type", [2.0, 1.0, 3.0, float("inf")])
@pytest.mark.parametrize("foreach", [None, False])
@on_ranks(2)
def test_clipping(kind, norm_type, foreach):
    norms = []

    def clip(model):
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.05, norm_type, foreach=foreach))

    train_both(*pair(kind), before_step=clip)
    assert all(type(norm) is torch.Tensor and norm.item() > 0.05 for norm in norms)
    assert_close(norms[:3], norms[3:])


@sharded
@on_ranks(2)
def test_clipping_by_method_and_by_value(kind):
    def clip(model):
        if hasattr(model, "clip_grad_norm_"):
            model.clip_grad_norm_(0.25)
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        nn.utils.clip_grad_value_(model.parameters(), 0.005)

    train_both(*pair(kind), before_step=clip)


@every_kind
@pytest.mark.parametrize("fused", [False, True])
@on_ranks(2)
def test_an_overflow_in_one_element_skips_the_step_everywhere(kind, fused):
    model, reference = pair(kind)
    ours = torch.optim.SGD(model.parameters(), 0.1, 0.9, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for step in range(4):
        ours.zero_grad()
        loss = loss_of(model, step, dist.get_rank())
        if step == 1 and dist.get_rank() == 0:
            loss = loss + model.first.weight[-1, -1] * 1e38
        scaler.scale(loss).backward()
        scaler.step(ours)
        scaler.update()
    train(
        reference, torch.optim.SGD(reference.parameters(), 0.1, 0.9), [0, 2, 3], is_reference=True
    )
    assert scaler.get_scale() == 512
    assert_same_weights(model, reference)


class Recomputing(Net):
    reentrant = False

    def forward(self, x):
        x = self.first(x)
        for block in [*self.blocks, self.blocks[0]]:
            x = checkpoint(block, x, use_reentrant=self.reentrant)
        return checkpoint(self.head, x, use_reentrant=self.reentrant)


@any_device
@every_transport
@every_kind
@pytest.mark.parametrize("reentrant", [False, True])
@on_ranks(2)
def test_a_block_recomputed_twice(kind, transport, reentrant):
    model, reference = pair(kind, Recomputing)
    model.reentrant = reference.reentrant = reentrant
    train_both(model, reference)


class Branching(Net):
    def forward(self, x, takes_branch, reentrant=False):
        x = self.blocks[0](self.first(x))
        if takes_branch and reentrant:
            return checkpoint(self.blocks[1], x, use_reentrant=True)
        return self.blocks[1](x) if takes_branch else x


@every_transport
@every_kind
@pytest.mark.parametrize("reentrant", [False, True])
@on_ranks(2)
def test_a_branch_on_some_ranks(kind, transport, reentrant):
    takers = [(0, 1), (0,), (), (1,)]

    def loss(model, step, rank):
        return model(batch(step, rank), rank in takers[step], reentrant).square().mean()

    model, reference = pair(kind, Branching)
    train_both(model, reference, steps=range(4), loss=loss)
    assert model.head.weight.grad is None


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(31, WIDTH, padding_idx=0)
        self.block = Block()
        self.out = nn.Linear(WIDTH, 31, bias=False)
        self.out.weight = self.embed.weight

    def forward(self, x):
        h = self.block(self.embed((x.abs() * 7).long()))
        return (self.out(h) + nn.functional.linear(h.sin(), self.embed.weight)) / 20


@every_transport
@every_kind
@on_ranks(2)
def test_a_weight_tied_across_units_and_read_by_the_parent(kind, transport):
    model, reference = pair(kind, Tied, units=(nn.Embedding, nn.Linear, Block))
    assert model.out.weight is model.embed.weight
    train_both(model, reference)
    state = model.state_dict()
    assert state["out.weight"].data_ptr() == state["embed.weight"].data_ptr()


@every_kind
@on_ranks(2)
def test_sparse_gradients(kind):
    def make():
        model = Tied()
        model.embed.sparse = True
        return model

    def loss(model, step, rank):
        return model.block(model.embed((batch(step, rank).abs() * 7).long())).square().mean()

    train_both(*pair(kind, make), lambda params: torch.optim.SGD(params, 0.1), loss=loss)


@every_kind
@on_ranks(2)
def test_sparse_adam_moves_the_rows_that_any_rank_has_used(kind):
    def loss(model, step, rank):
        rows = torch.tensor([rank + 2 * step, 30, 39 - rank])
        weights = torch.tensor([1.0, 1.0, step == 0])  # the last rows move by their momentum alone
        return (model(rows).square().mean(1) * weights).sum()

    models = pair(kind, lambda: nn.Embedding(40, WIDTH, sparse=True))
    train_both(*models, lambda params: torch.optim.SparseAdam(list(params), 0.1), loss=loss)


@every_kind
@on_ranks(2)
def test_frozen_parameters_stay_until_they_are_thawed(kind):
    def make():
        model = Net().requires_grad_(False)
        for block in model.blocks:
            block.norm.requires_grad_()
        return model

    model, reference = pair(kind, make)
    before = reference.first.weight.clone()
    train_both(model, reference)
    assert torch.equal(model.first.weight, before)
    for each in (model, reference):
        each.first.requires_grad_()
        each.blocks[0].requires_grad_(False)
    train_both(model, reference)
    assert not torch.equal(model.first.weight, before)


class Tiny(Block):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.shift = nn.Parameter(torch.ones(1))
        self.nothing = nn.Parameter(torch.ones(0, 3))
        self.precise = nn.Parameter(torch.ones(WIDTH, dtype=torch.float64))
        self.count = nn.Parameter(torch.tensor([3]), requires_grad=False)

    def forward(self, x):
        return (
            super().forward(x) * self.gain * self.precise.float() + self.shift + self.nothing.sum()
        )


@every_kind
@pytest.mark.parametrize("name", ["nesterov", "adamw"])
@on_ranks(3)
def test_tiny_and_unusual_parameters(kind, name):
    model, reference = pair(kind, lambda: Net(Tiny))
    train_both(model, reference, OPTIMIZERS[name])
    assert model.state_dict()["blocks.0.gain"].shape == ()


@every_transport
@every_kind
@on_ranks(2)
def test_every_way_to_reach_the_parameters(kind, transport):
    def loss(model, step, rank):
        hidden = model.blocks[1].forward(model.first(batch(step, rank)))
        penalty = sum(param.square().sum() for param in model.parameters())
        direct = hidden @ model.head.weight.t()[:, :5] + model.head.bias[:5]
        return direct.square().mean() + 1e-3 * penalty + model.head.weight.norm()

    train_both(*pair(kind), loss=loss)


@every_kind
@on_ranks(2)
def test_a_gradient_penalty(kind):
    def loss(model, step, rank):
        x = batch(step, rank).requires_grad_()
        slopes = torch.autograd.grad(model(x).mean(), [x, model.first.weight], create_graph=True)
        return loss_of(model, step, rank) + sum(slope.square().sum() for slope in slopes)

    train_both(*pair(kind), loss=loss)


@every_kind
@on_ranks(2)
def test_two_models_in_one_backward(kind):
    (first, first_twin), (second, second_twin) = pair(kind), pair(kind, seed=1)
    train_both(nn.Sequential(first, second), nn.Sequential(first_twin, second_twin), steps=range(2))


@every_kind
@on_ranks(2)
def test_a_step_from_a_gradient_hook(kind):
    model, reference = pair(kind)

    def descend(param):
        param.data.sub_(param.grad, alpha=0.1)
        param.grad = None

    for param in model.parameters():
        param.register_post_accumulate_grad_hook(descend)
    for step in range(2):
        loss_of(model, step, dist.get_rank()).backward()
    train(reference, torch.optim.SGD(reference.parameters(), 0.1), range(2), is_reference=True)
    assert_same_weights(model, reference)


@every_kind
@on_ranks(2)
def test_a_gradient_that_the_script_keeps_or_assigns(kind):
    results = []
    for model, is_reference in zip(pair(kind), (False, True), strict=True):
        param, kept = model.first.weight, []
        for step in range(3):
            model.zero_grad()
            if step == 2:
                param.grad = kept[0] * 2 + 1
            (mean_loss(model, step) if is_reference else loss_of(model, step, None)).backward()
            kept.append(param.grad.detach())
        results.append([torch.cat([grad]) for grad in kept])
    assert_close(*results)


@any_device
@pytest.mark.parametrize("strategy", ShardingStrategy)
@pytest.mark.parametrize("transport", ["mapped", "messages"])
@on_ranks(4)
def test_every_strategy(strategy, transport):
    is_hybrid = "HYBRID" in strategy.name
    mesh = init_device_mesh(DEVICE, (2, 2) if is_hybrid else (4,))
    train_both(*pair("class", sharding_strategy=strategy, device_mesh=mesh))


def check_hybrid_replicas_start_equal(kind, shape):
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))
    options = {"sharding_strategy": ShardingStrategy.HYBRID_SHARD, "device_mesh": mesh}
    torch.manual_seed(dist.get_rank())
    model = wrap(kind, Net(), **(options if kind == "class" else {"mesh": mesh}))
    with FSDP.summon_full_params(model, with_grads=True):
        assert_same_on_all_ranks(model.first.weight.data.sum())
    torch.manual_seed(0)
    reference = Net()
    train_both(
        model, reference, before_step=lambda m: nn.utils.clip_grad_norm_(m.parameters(), 0.2)
    )
    torch.manual_seed(dist.get_rank())
    nn.init.normal_(model.first.weight)
    model.check_replicas()


@sharded
@on_ranks(4)
def test_a_2x2_mesh(kind):
    check_hybrid_replicas_start_equal(kind, (2, 2))


@on_ranks(4)
def test_process_groups():
    rows = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
    columns = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
    row, column = rows[dist.get_rank() % 2], columns[dist.get_rank() // 2]
    strategy = ShardingStrategy.HYBRID_SHARD
    train_both(*pair("class", sharding_strategy=strategy, process_group=(row, column)))
    for kind in ("class", "ddp"):
        model, reference = pair(kind, process_group=row)
        train(model, sgd(model.parameters()), range(1))
        mean_loss(reference, 0, ranks=dist.get_process_group_ranks(row)).backward()
        sgd(reference.parameters()).step()
        assert_same_weights(model, reference)


@pytest.mark.parametrize("way", ["none", "size", "custom", "nested", "list", "no root", "twice"])
@on_ranks(2)
def test_ways_to_choose_units(way):
    model, reference = Net(), Net()
    reference.load_state_dict(model.state_dict())
    if way == "size":
        model = FSDP(
            model, auto_wrap_policy=lambda **k: size_based_auto_wrap_policy(**k, min_num_params=500)
        )
    elif way == "custom":
        replicated = {"sharding_strategy": ShardingStrategy.NO_SHARD}
        model = FSDP(
            model, auto_wrap_policy=CustomPolicy(lambda m: type(m) is Block and replicated)
        )
        assert type(model.blocks[0].norm.weight) is nn.Parameter
    elif way == "nested":
        model.blocks[0], model.head = FSDP(model.blocks[0]), FSDP(model.head)
        model = FSDP(model)
        model.load_state_dict(reference.state_dict())
    elif way == "list":
        fully_shard([model.first, model.head])
        fully_shard(model)
    elif way == "no root":
        for child in model.children():
            fully_shard(child)
    elif way == "twice":
        model = FSDP(wrap("ddp", model).module)
    else:
        model = FSDP(model)
    assert [name for name, _ in model.named_parameters()] == list(reference.state_dict())
    train_both(model, reference)


@sharded
@on_ranks(2)
def test_ignored_parameters_are_left_alone(kind):
    net = Net()
    ignored = {
        "class": {"ignored_modules": [net.head]},
        "fully_shard": {"ignored_params": set(net.head.parameters())},
    }
    model = wrap(kind, net, **ignored[kind])
    reference = Net()
    reference.load_state_dict(model.state_dict())
    loss_of(model, 0, None).backward()
    loss_of(reference, 0, None).backward()
    assert type(net.head.weight) is nn.Parameter
    assert_close(net.head.weight.grad, reference.head.weight.grad)


@every_kind
@on_ranks(2)
def test_schedulers(kind):
    models = pair(kind)
    for model, is_reference in zip(models, (False, True), strict=True):
        optimizer = sgd(model.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=5)
        for step in range(4):
            train(model, optimizer, [step], is_reference=is_reference)
            scheduler.step()
    assert_same_weights(*models)


@sharded
@on_ranks(2)
def test_layers_so_narrow_that_shards_are_empty(kind):
    def loss(model, step, rank):
        return (model(batch(step, rank)[:, :6]) - 1).square().mean()

    def clip(model):
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.25).item() > 0.25

    model, reference = pair(
        kind, lambda: nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6)), units=(nn.Linear,)
    )
    train_both(model, reference, loss=loss, before_step=clip)


@every_kind
@on_ranks(2)
def test_accumulating_on_while_only_one_rank_uses_no_sync(kind):
    model, reference = pair(kind)
    for step, extra_ranks in enumerate([[0], [], [1], []]):
        for rank in extra_ranks:
            (loss_of(reference, 10 + step, rank) / 2).backward()
            if rank == dist.get_rank():
                with model.no_sync():
                    loss_of(model, 10 + step, rank).backward()
        loss_of(model, step, dist.get_rank()).backward()
        mean_loss(reference, step).backward()
        if step == 1:  # so that the next no_sync() finds the engine's own sum on both ranks
            for net in (model, reference):
                sgd(net.parameters()).step()
                net.zero_grad()
            loss_of(model, 20, dist.get_rank()).backward()
            mean_loss(reference, 20).backward()
    for net in (model, reference):
        sgd(net.parameters()).step()
    assert_same_weights(model, reference)
