"""torch.distributed.fsdp.fully_shard on the engine."""

import functools
import math
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import nn
from torch.distributed import fsdp as pytorch
from torch.distributed.fsdp import CPUOffloadPolicy

from shardwright.torch import _private
from shardwright.torch._engine.model import SumGroup
from shardwright.torch._ranks.devices import choose_device, parameters_in
from shardwright.torch._ranks.mesh import Mesh, flat_mesh, hybrid_mesh
from shardwright.torch._refusal import refuse
from shardwright.torch._training.wrap import wrap
from shardwright.torch._units.divide_factors import DIVIDE_FACTOR, apply_divide_factors
from shardwright.torch._units.forward import call_as_forward, own_parameters_of, take_inputs_to
from shardwright.torch._units.precision import apply_mixed_precision
from shardwright.torch._units.wrapping import wrapping_of
from shardwright.torch._wrappers.copies import copy_wrapped
from shardwright.torch._wrappers.model_api import ModelMethods
from shardwright.torch._wrappers.resemblance import StateStandIn, refuse_unknown_methods

_pytorch_s_state = pytorch.fully_shard.state  # type: ignore[attr-defined]


class UnshardHandle(pytorch.UnshardHandle):
    def wait(self) -> None:
        """Weights are fetched as they are used, so there is nothing to wait for."""


def _rebuild(original_class: type[nn.Module], state: dict[str, Any]) -> nn.Module:
    module = object.__new__(original_class)
    module.__setstate__(state)  # type: ignore[no-untyped-call]
    return module


class FSDPModule(ModelMethods, pytorch.FSDPModule):
    """The methods that fully_shard() adds to a module."""

    def __new__(cls, *_args: Any, **_kwargs: Any) -> Any:
        return object.__new__(cls)

    def _get_fsdp_state(self) -> Any:
        return StateStandIn(cast(nn.Module, self))

    def unshard(self, async_op: bool = False) -> UnshardHandle | None:
        """Until reshard(), a backward or a step, parameters print whole, and all that is computed
        from them is a plain tensor. Writes reach the shards at once. Not collective."""
        for wrapping in self._wrappings():
            wrapping.engine.is_unsharded = True
        return UnshardHandle() if async_op else None

    def reshard(self) -> None:
        for wrapping in self._wrappings():
            wrapping.engine.is_unsharded = wrapping.engine.summon_count > 0

    def set_requires_gradient_sync(
        self, requires_gradient_sync: bool, *, recurse: bool = True
    ) -> None:
        """False does what no_sync() does, for all of the model that this module is part of."""
        for wrapping in self._wrappings():
            wrapping.reducer.synchronises = requires_gradient_sync

    def set_requires_all_reduce(self, requires_all_reduce: bool, *, recurse: bool = True) -> None:
        self.set_requires_gradient_sync(requires_all_reduce)

    def set_gradient_divide_factor(self, factor: float) -> None:
        """Divides the sum over ranks by `factor`, and not by their number, in this module but not
        in its sharded children."""
        if not 0 < factor < math.inf:
            raise ValueError(f"a divide factor must be finite and above 0, not {factor}")
        vars(self)[DIVIDE_FACTOR] = float(factor)
        apply_divide_factors(cast(nn.Module, self))

    set_reduce_scatter_divide_factor = set_gradient_divide_factor

    def set_reshard_after_forward(self, reshard_after_forward: bool, recurse: bool = True) -> None:
        module = cast(nn.Module, self)
        chosen = set(map(id, module.parameters() if recurse else own_parameters_of(module)))
        for wrapping in self._wrappings():
            indices = {index for key, index in wrapping.index_of.items() if key in chosen}
            wrapping.engine.keep_whole(indices, not reshard_after_forward)

    def _accept(self, *_args: Any, **_kwargs: Any) -> None:
        """The engine decides this itself, and no result depends on it."""

    set_is_last_backward = set_reshard_after_backward = _accept
    set_modules_to_forward_prefetch = set_modules_to_backward_prefetch = _accept
    set_unshard_in_backward = set_post_optim_event = reset_iter_state = _accept
    set_force_sum_reduction_for_comms = set_reduce_scatter_unused_params = _accept
    set_reduce_scatter_max_input_buffers = set_separate_reduce_scatter_group = _accept
    set_allocate_memory_from_process_group_for_comm = set_symm_mem_for_comm = _accept

    def _refuse(self, *_args: Any, **_kwargs: Any) -> None:
        refuse("custom collectives and their hooks", "the engine moves weights and gradients")

    set_custom_all_gather = set_custom_reduce_scatter = set_all_reduce_hook = _refuse

    def __deepcopy__(self, memo: dict[Any, Any]) -> nn.Module:
        return copy_wrapped(cast(nn.Module, self), cast(nn.Module, self), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _rebuild, (type(self).__bases__[0], cast(nn.Module, self).__getstate__())  # type: ignore[no-untyped-call]


refuse_unknown_methods(FSDPModule, pytorch.FSDPModule)


def _state_of(module: nn.Module) -> Any:
    theirs = _pytorch_s_state(module)
    return module._get_fsdp_state() if theirs is None and isinstance(module, FSDPModule) else theirs


@functools.cache
def _with_methods(original: type) -> type:
    # The module's own methods win, and the name stays: transformers writes it into config.json.
    namespace = {"__module__": original.__module__, "__deepcopy__": FSDPModule.__deepcopy__}
    ours = type(original.__name__, (original, FSDPModule), namespace)
    _private.let_pytorch_shard_again(ours, original)
    pytorch.fully_shard.state = _state_of  # type: ignore[attr-defined]
    return ours


def add_fsdp_methods(module: nn.Module) -> None:
    if not isinstance(module, FSDPModule):
        module.__class__ = _with_methods(cast(type, module.__class__))


def _check_placements(place: Any, params: Iterable[torch.Tensor], mesh: Mesh) -> None:
    """Where a tensor is cut changes no result, but the ranks that share it do."""
    for param in params:
        info = None if wrapping_of(param) else getattr(place(param), "mesh_info", None)
        if info is not None and set(info.mesh.mesh.flatten().tolist()) != set(mesh.world.ranks):
            refuse(
                "a shard_placement_fn that gives a parameter other ranks",
                "first apply fully_shard() to its module, with that mesh",
            )


def _buffers_left_alone(root: nn.Module, ignored: list[nn.Parameter]) -> list[torch.Tensor]:
    """Those of modules whose parameters are all ignored, and so may differ between ranks."""
    ignored_ids = set(map(id, ignored))
    return [
        buffer
        for module in (root.modules() if ignored else ())
        if set() < set(map(id, module.parameters())) <= ignored_ids
        for buffer in module.buffers()
    ]


def fully_shard(
    module: Any,
    *,
    mesh: Any = None,
    reshard_after_forward: bool | int | None = None,
    shard_placement_fn: Any = None,
    mp_policy: Any = None,
    offload_policy: Any = None,
    ignored_params: Iterable[nn.Parameter] | None = None,
    dp_mesh_dims: Any = None,
    sum_group: SumGroup = None,
) -> Any:
    """Shards a module, or a list of them as one unit, in place, and returns it. Takes PyTorch's
    arguments; docs/pytorch.md gives the state of each. Collective."""
    if dp_mesh_dims is not None:
        refuse("dp_mesh_dims", "pass the data-parallel part of the mesh as `mesh`")
    members = list(module) if isinstance(module, list | tuple) else [module]
    root = nn.ModuleList(members) if isinstance(module, list | tuple) else module
    ignored = list(ignored_params or ())
    device = choose_device(parameters_in(root, ignored), None, mesh)
    if getattr(mesh, "ndim", 1) == 1:
        our_mesh = flat_mesh(None, mesh, device, is_sharded=True)
    else:
        our_mesh = hybrid_mesh(None, mesh, device)
    our_mesh = our_mesh.offloading(isinstance(offload_policy, CPUOffloadPolicy))
    if shard_placement_fn is not None:
        _check_placements(shard_placement_fn, parameters_in(root, ignored), our_mesh)
    wrap(
        root,
        our_mesh,
        ignored=[*ignored, *_buffers_left_alone(root, ignored)],
        keeps_whole=reshard_after_forward is False,
        param_dtype=getattr(mp_policy, "param_dtype", None),
        sum_group=sum_group,
    )
    for member in members:
        apply_mixed_precision(member, mp_policy, ignored)
        take_inputs_to(member, device)
        add_fsdp_methods(member)
    return module


fully_shard.state = _state_of  # type: ignore[attr-defined]


def register_fsdp_forward_method(module: nn.Module, method_name: str) -> None:
    """Any method of a sharded module may use its parameters, and this one gets forward's casts."""
    if not hasattr(module, method_name):
        raise ValueError(f"{type(module).__name__} has no method {method_name}")
    if isinstance(module, FSDPModule) and method_name not in vars(module):
        vars(module)[method_name] = functools.partial(call_as_forward, module, method_name)
