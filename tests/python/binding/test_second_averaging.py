"""PyTorch's own data parallelism, around a wrapped model or inside it."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
import transformers as tf
from torch import nn
from torch.distributed import fsdp
from torch.distributed._composable import replicate
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer, _apply_optimizer_in_backward
from torch.nn.parallel import DistributedDataParallel as PyTorchDDP
from torch.utils.checkpoint import checkpoint
from toy import (
    WIDTH,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    loss_of,
    mean_loss,
    pair,
    sgd,
    sharded,
    train,
    wrap,
)

from shardwright.torch import FusedAdam, ShardedTensor
from support.ranks import on_ranks

CPU = torch.device("cpu")
PYTORCH = {
    "ddp": PyTorchDDP,
    "ddp that finds unused": lambda m: PyTorchDDP(
        m, find_unused_parameters=True, gradient_as_bucket_view=True
    ),
    "static ddp": lambda m: PyTorchDDP(m, static_graph=True),
    "replicate": replicate,
    "fsdp": lambda m: fsdp.FullyShardedDataParallel(m, device_id=CPU),
    "fully_shard": lambda m: fsdp.fully_shard(m, mesh=init_device_mesh("cpu", (2,))),
}


def combined(model, ours, theirs, place):
    if place == "around":
        return theirs(ours(model))
    if place == "inside":
        return ours(theirs(model))
    if place == "on a parent":
        model.blocks = ours(model.blocks)
        return theirs(model)
    if place == "on a child":
        model.blocks = theirs(model.blocks)
        return ours(model)
    wrapped = ours(model)
    model.blocks = theirs(model.blocks)
    return wrapped


def check_accumulation(model, reference, counts=(2, 2), early=contextlib.nullcontext):
    """Rank r has counts[r] micro-batches, of which all but the last run inside `early`."""
    ours, theirs, rank = sgd(model.parameters()), sgd(reference.parameters()), dist.get_rank()
    for step in (0, 10):
        for micro in range(counts[rank]):
            with early() if micro < counts[rank] - 1 else contextlib.nullcontext():
                loss_of(model, step + micro, rank).backward()
        losses = [loss_of(reference, step + m, r) for r in range(2) for m in range(counts[r])]
        (sum(losses) / 2).backward()
        if early is not contextlib.nullcontext:  # the last backward has averaged them all
            assert_close(*(nn.utils.clip_grad_norm_(m.parameters(), 9) for m in (model, reference)))
        for optimizer in (ours, theirs):
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        assert_close(model(batch(0)), reference(batch(0)), atol=1e-5)


needs_their_fully_shard = pytest.mark.skipif(
    torch.__version__ < "2.9", reason="its fully_shard trains wrongly on Gloo"
)


@every_kind
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[needs_their_fully_shard] * (n == "fully_shard")) for n in PYTORCH],
)
@on_ranks(2)
def test_one_of_pytorch_s_wrappers_in_every_place(kind, name):
    for place in ("around", "on a parent", "inside", "on a child", "on a child, later"):
        reference = Net()
        arguments = (copy.deepcopy(reference), lambda m: wrap(kind, m), PYTORCH[name], place)
        if name == "fully_shard" and place in ("inside", "on a child"):
            with pytest.raises(NotImplementedError, match="DTensor"):
                combined(*arguments)
        else:
            check_accumulation(combined(*arguments), reference)


@needs_their_fully_shard
@on_ranks(2)
def test_a_part_that_is_left_to_pytorch_s_fully_shard():
    reference = Net()
    model = copy.deepcopy(reference)
    theirs = set(PYTORCH["fully_shard"](model.blocks).parameters())
    check_accumulation(wrap("fully_shard", model, units=(), ignored_params=theirs), reference)


class Recomputing(Net):
    def forward(self, x):
        x = checkpoint(self.blocks[0], self.first(x), use_reentrant=True)
        return self.head(checkpoint(self.blocks[1], x, use_reentrant=False))


@every_kind
@on_ranks(2)
def test_the_outer_no_sync_holds_for_ours(kind):
    inner, reference = pair(kind, Recomputing)
    model = PyTorchDDP(inner)
    model.register_comm_hook(None, allreduce_hook)
    check_accumulation(model, reference, counts=(1, 3), early=model.no_sync)


@every_kind
@on_ranks(2)
def test_the_outer_ddp_averages_a_new_head(kind):
    inner, reference = pair(kind)
    reference.head = nn.Linear(WIDTH, WIDTH)
    inner.head = copy.deepcopy(reference.head)
    check_accumulation(PyTorchDDP(inner), reference)


@on_ranks(2)
def test_pytorch_s_ddp_still_averages_for_a_fused_optimizer():
    reference = Net()
    model = copy.deepcopy(reference)
    wrap("ddp", Net())
    train(PyTorchDDP(model), FusedAdam(model.parameters(), 0.01, eps=1e-3), range(3))
    theirs = torch.optim.Adam(reference.parameters(), 0.01, eps=1e-3)
    train(reference, theirs, range(3), is_reference=True)
    assert_same_weights(model, reference)


@every_kind
@on_ranks(2)
def test_what_the_outer_ddp_can_t_do_is_refused(kind):
    def summing(_state, bucket):
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future()

    model = PyTorchDDP(pair(kind)[0])
    model.register_comm_hook(None, summing)
    with pytest.raises(NotImplementedError, match="can't run a communication hook"):
        model(batch(0))
    model = PyTorchDDP(pair(kind)[0])
    with pytest.raises(NotImplementedError, match="can't join"), model.join():
        model(batch(0))
    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]
    with pytest.raises(NotImplementedError, match=r"over ranks \[0, 1\]"):
        PyTorchDDP(wrap("ddp", Net(), process_group=alone))(batch(0))


@every_kind
@pytest.mark.parametrize("syncs", [False, True])
@on_ranks(2)
def test_averaging_again_by_hand(kind, syncs):
    model, reference = pair(kind)
    with contextlib.nullcontext() if syncs else model.no_sync():
        for micro in range(2):
            loss_of(model, micro, None).backward()
            mean_loss(reference, micro).backward()
    for work in [dist.all_reduce(p.grad.data, async_op=True) for p in model.parameters()]:
        work.wait()
    for param in model.parameters():
        param.grad.data /= 2
    for each in (model, reference):
        sgd(each.parameters()).step()
    assert_same_weights(model, reference)


@sharded
@on_ranks(2)
def test_an_optimizer_that_shares_out_parameters_is_refused(kind):
    model = pair(kind)[0]
    with pytest.raises(NotImplementedError, match="use the plain optimizer"):
        train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1), [0])


@every_kind
@on_ranks(2, ends_communicator=True)
def test_a_step_before_the_average_is_refused(kind):
    late = pair(kind)[0]
    loss_of(late, 0, None).backward()
    _apply_optimizer_in_backward(torch.optim.SGD, late.parameters(), {"lr": 0.1})
    with pytest.raises(NotImplementedError, match="before the gradient is averaged"):
        loss_of(late, 0, None).backward()


@pytest.mark.parametrize("kind", ["fully_shard", "ddp"])
@pytest.mark.parametrize("recomputes", [False, True])
@on_ranks(2)
def test_transformers_trainer(kind, recomputes, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = tf.LlamaConfig(vocab_size=40, num_hidden_layers=1, **sizes)
    model, reference = pair(kind, lambda: tf.LlamaForCausalLM(config))
    model = getattr(model, "module", model)  # Trainer reads the signature of forward
    ids = torch.randint(40, (8, 6))
    arguments = tf.TrainingArguments(
        tmp_path,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
        max_steps=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        gradient_checkpointing=recomputes,
        lr_scheduler_type="constant",
        max_grad_norm=0.1,
    )
    rows = [{"input_ids": row, "labels": row} for row in ids]
    optimizers = sgd(model.parameters()), None
    trainer = tf.Trainer(model, arguments, train_dataset=rows, optimizers=optimizers)
    trainer.train()
    assert isinstance(trainer.model_wrapped, PyTorchDDP)
    assert isinstance(model.lm_head.weight, ShardedTensor) == (kind != "ddp")
    train(
        reference,
        sgd(reference.parameters()),
        range(2),
        lambda net, *_: net(ids, labels=ids).loss,
        before_step=lambda net: nn.utils.clip_grad_norm_(net.parameters(), 0.1),
    )
    assert_same_weights(model, reference)
