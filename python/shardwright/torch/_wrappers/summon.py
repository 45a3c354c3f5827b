"""summon_full_params(): a scope in which a rank's writes to sharded tensors wait until its end.

It fetches, cuts and sends nothing itself. Reads are the tensors' ordinary ones, and what was
written is dropped at the end, or stored by their ordinary write.
"""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from shardwright.torch._engine.context import context
from shardwright.torch._engine.model import end_failed_step, one_edit
from shardwright.torch._engine.shards import Shards
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.wrapping import wrappings_of


def _gather_gradients(params: Sequence[torch.Tensor]) -> list[Shards]:
    grads = [param.grad._shards for param in params if isinstance(param.grad, ShardedTensor)]
    grads = [grad for grad in grads if not grad.is_summoned]
    for grad in grads:
        grad.own_copy = grad.whole().clone()
    return grads


def _dismiss(summoned: Sequence[Shards], writes_back: bool) -> None:
    changed = [(each, each.own_copy) for each in summoned if each.own_copy_was_written]
    for each in summoned:
        each.is_summoned, each.own_copy, each.own_copy_was_written = False, None, False
    with torch.no_grad(), one_edit():
        for each, whole in changed:
            if writes_back and whole is not None:
                each.write_whole(whole)
            elif each.engine is not None:
                each.version += 1  # type: ignore[attr-defined]


@contextlib.contextmanager
def summoning(
    params: Sequence[torch.Tensor], writes_back: bool, with_grads: bool
) -> Iterator[None]:
    """Collective at the start if there are gradients to gather, and at the end if it writes back
    something that was written to."""
    end_failed_step()
    if context.is_stepping:
        raise RuntimeError("summon_full_params() can't be used inside an optimizer's step")
    engines = [wrapping.engine for wrapping in wrappings_of(params)]
    summoned = [param._shards for param in params if isinstance(param, ShardedTensor)]
    summoned = [each for each in summoned if not each.is_summoned]
    if with_grads:
        summoned += _gather_gradients(params)
    plain = [] if writes_back else [param for param in params if type(param) is not ShardedTensor]
    backups = [param.detach().clone() for param in plain]
    for each in summoned:
        each.is_summoned = True
    for engine in engines:
        engine.summon_count += 1
        engine.is_unsharded = True
    try:
        yield
    except BaseException:
        writes_back = False  # the other ranks may not be coming
        raise
    finally:
        for engine in engines:
            engine.summon_count -= 1
            engine.is_unsharded = engine.summon_count > 0
        _dismiss(summoned, writes_back)
        for param, backup in zip(plain, backups, strict=True):
            param.data.copy_(backup)
