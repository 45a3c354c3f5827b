"""Decides which parameters a new wrapping takes, and how they are grouped into units."""

import functools
import zlib
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from shardwright.torch._engine.model import DTYPES, Engine, SumGroup, TensorSpec
from shardwright.torch._private import guard_compiled_code_on_hooks, is_in_pytorch_s_fsdp
from shardwright.torch._ranks.devices import move_in_place
from shardwright.torch._ranks.mesh import Mesh
from shardwright.torch._ranks.world import World
from shardwright.torch._state import state_dict
from shardwright.torch._tensor import torchscript
from shardwright.torch._tensor.sharded import ShardedTensor, raw_grad
from shardwright.torch._training import optimizer_hooks, outer_ddp
from shardwright.torch._training.steps_in_backward import postpone_steps
from shardwright.torch._units.conversions import convert
from shardwright.torch._units.divide_factors import apply_divide_factors
from shardwright.torch._units.forward import extend_policies, scope_of
from shardwright.torch._units.names import stored_name
from shardwright.torch._units.wrapping import Wrapping, wrapping_of, wrappings_of

# Larger units are split, since a few of the largest decide how much the engine stages.
UNIT_ELEMS = 8 << 20


def _check_can_be_wrapped(name: str, param: torch.Tensor, mesh: Mesh) -> None:
    if isinstance(param, nn.parameter.UninitializedParameter):
        raise ValueError(f"{name} has no shape yet: run a forward before wrapping a lazy module")
    is_ordinary = isinstance(param, ShardedTensor) or (
        isinstance(param, nn.Parameter)
        and type(param).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and (mesh.shard_count == 1 or type(param) is nn.Parameter)
    )
    if not is_ordinary or param.layout != torch.strided:
        raise NotImplementedError(
            f"{name} is a {type(param).__name__} with layout {param.layout}, and only ordinary "
            "parameters can be wrapped; leave it out (ignored_states or ignored_params)"
        )
    is_movable = param.device.type in ("cpu", "meta") and not isinstance(param, ShardedTensor)
    if param.device != mesh.world.device and not is_movable:
        raise ValueError(f"{name} is on {param.device}, but the wrapping on {mesh.world.device}")


def _units_of(
    params: Sequence[torch.Tensor], groups: Iterable[Iterable[torch.Tensor]], unit_elems: int
) -> list[int]:
    """A parameter goes with the first group that has it. The rest are a group too."""
    group_of: dict[int, int] = {}
    for number, group in enumerate(groups):
        for param in group:
            group_of.setdefault(id(param), number)
    units: list[int] = []
    sizes: list[int] = []
    newest: dict[int | None, int] = {}
    for param in params:
        key = group_of.get(id(param))
        unit = newest.get(key)
        # Small tensors, such as biases, stay with the one before them.
        if unit is None or sizes[unit] + param.numel() > unit_elems < 64 * param.numel():
            unit = newest[key] = len(sizes)
            sizes.append(0)
        sizes[unit] += param.numel()
        units.append(unit)
    return units


def _groups_in(wrapping: Wrapping) -> list[list[torch.Tensor]]:
    groups: dict[int, list[torch.Tensor]] = {}
    for spec, param in zip(wrapping.engine.specs, wrapping.params, strict=True):
        groups.setdefault(spec.unit, []).append(param)
    return list(groups.values())


def _is_absorbed(earlier: Wrapping, root: nn.Module, mesh: Mesh, present: set[int]) -> bool:
    """Children that were wrapped first join their parent's engine."""
    is_inside = all(id(param) in present for param in earlier.params)
    is_replaced = earlier.is_provisional or earlier.root is root
    return is_replaced or (earlier.engine.mesh == mesh and is_inside)


def _sum_group_of(wanted: SumGroup, children: Iterable[Wrapping]) -> SumGroup:
    """One engine adds in one order, so what a child was given holds for its parent too."""
    is_count = type(wanted) is int and 0 < wanted < 2**31
    if not is_count and wanted not in (None, "auto"):
        raise ValueError(f'sum_group must be a whole number above 0 or "auto", not {wanted!r}')
    given = {wanted, *(child.engine.sum_group for child in children)} - {None}
    if len(given) > 1:
        raise ValueError(f"a module and those inside it need one sum_group, not {given}")
    return given.pop() if given else None


def _compute_dtype(params: Sequence[torch.Tensor], wanted: torch.dtype | None) -> torch.dtype:
    """A frozen 16-bit base decides, if it outweighs the rest, such as its fp32 adapters."""
    frozen = [param for param in params if not param.requires_grad and param.itemsize == 2]
    is_mostly_frozen = 2 * sum(map(torch.numel, frozen)) > sum(map(torch.numel, params))
    dtypes = {each.dtype for each in (frozen if is_mostly_frozen else params)}
    dtypes = dtypes if wanted is None else {wanted}
    return dtypes.pop() if len(dtypes) == 1 and dtypes <= set(DTYPES) else torch.float32


def _is_room_free(world: World) -> bool:
    """The CPU backs only the pages that are touched."""
    return world.gpu is None


def _with_frozen(
    specs: list[TensorSpec], params: Sequence[torch.Tensor], dtype: torch.dtype, world: World
) -> list[TensorSpec]:
    """Only a parameter that has the compute type loses nothing with its master. Collective."""
    frozen = [not param.requires_grad and raw_grad(param) is None for param in params]
    if len({digest for [digest] in world.numbers(zlib.crc32(bytes(frozen)))}) > 1:
        return specs
    return [
        spec._replace(is_frozen=True, is_masterless=param.dtype is dtype is not torch.float32)
        if is_frozen
        else spec
        for spec, param, is_frozen in zip(specs, params, frozen, strict=True)
    ]


def wrap(
    root: nn.Module,
    mesh: Mesh,
    *,
    unit_modules: Iterable[nn.Module] = (),
    ignored: Iterable[torch.Tensor] = (),
    keeps_whole: bool = False,
    param_dtype: torch.dtype | None = None,
    unit_elems: int = UNIT_ELEMS,
    is_provisional: bool = False,
    is_again: bool = False,
    sum_group: SumGroup = None,
) -> Wrapping:
    """`unit_modules` come innermost first. `ignored` may have buffers too. `keeps_whole` holds for
    the parameters that no wrapped child has. Collective."""
    if not isinstance(root, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(root).__name__}")
    guard_compiled_code_on_hooks()  # a compiled model's units share their code
    ignored_ids = {id(param) for param in ignored}
    ignored_ids |= {id(param) for param in root.parameters() if is_in_pytorch_s_fsdp(param)}
    ignored_buffers = {name for name, each in root.named_buffers() if id(each) in ignored_ids}
    names: dict[int, list[str]] = {}
    for name, param in root.named_parameters(remove_duplicate=False):
        names.setdefault(id(param), []).append(stored_name(name))
    found = [param for param in root.parameters() if id(param) not in ignored_ids]
    absorbed = [each for each in wrappings_of(found) if _is_absorbed(each, root, mesh, set(names))]
    taken = [param for param in found if wrapping_of(param) in (None, *absorbed)]
    with mesh.world.agreeing():
        sum_group = _sum_group_of(sum_group, absorbed)
        for param in taken:
            _check_can_be_wrapped(names[id(param)][0], param, mesh)
    if not is_provisional:
        postpone_steps(taken)
    params = [param for param in taken if param.dtype in DTYPES]
    outsiders = [param for param in taken if param.dtype not in DTYPES]

    if mesh.world.device.type != "cpu":
        move_in_place([*outsiders, *root.buffers()], mesh.world.device)

    groups = [group for earlier in absorbed for group in _groups_in(earlier)]
    groups += [list(module.parameters()) for module in unit_modules]
    units = _units_of(params, groups, unit_elems)
    stays_whole = {
        id(param): spec.stays_whole
        for child in absorbed
        if (child.root is not root or is_again) and not child.is_provisional
        for spec, param in zip(child.engine.specs, child.params, strict=True)
    }
    specs = [
        TensorSpec(names[id(param)], param.shape, unit, stays_whole.get(id(param), keeps_whole))
        for param, unit in zip(params, units, strict=True)
    ]
    # Writes to plain parameters aren't seen, so those that are yet to be initialised can't be.
    could_be_plain = (
        mesh.shard_count == 1
        and not mesh.offloads
        and all(
            not isinstance(param, ShardedTensor) and param.dtype is torch.float32
            for param in params
        )
    )
    has_blanks = mesh.world.numbers(any(param.is_meta for param in params))[0][0]
    is_plain = could_be_plain and not has_blanks
    dtype = torch.float32 if is_plain else _compute_dtype(params, param_dtype)

    # NumPy may share a plain parameter's memory on the CPU, so a thaw mustn't move it.
    if not is_provisional and not (is_plain and _is_room_free(mesh.world)):
        specs = _with_frozen(specs, params, dtype, mesh.world)

    ignored_ids = ignored_ids.union(*(earlier.ignored for earlier in absorbed))
    while absorbed:  # their engines go as soon as their parameters have moved
        absorbed.pop().retire()
    for module in root.modules():
        for waiting in vars(module).pop("_shardwright_copy", ()):
            waiting.unhook()
    engine = Engine(mesh, specs, dtype, sum_group)
    wrapping = Wrapping(root, engine, params, outsiders, is_plain=is_plain)
    wrapping.is_provisional = is_provisional
    wrapping.redo = functools.partial(_wrap_again, keeps_whole, param_dtype, unit_elems)
    engine.convert = convert
    if is_provisional:
        wrapping.reducer.unhook()
    else:
        wrapping.start_watching()
        outer_ddp.install()
    wrapping.ignored, wrapping.ignored_buffers = ignored_ids, ignored_buffers
    apply_divide_factors(root)
    wrapping.reducer.nested = [each.reducer for each in wrappings_of(found) if each is not wrapping]
    mesh.world.collect_garbage()
    wrapping.broadcast_buffers(0)
    state_dict.install_hooks(root)
    optimizer_hooks.install()
    if not is_plain:
        torchscript.install()
        if not is_provisional and not isinstance(root, torch.jit.ScriptModule):
            scope_of(root)
    return wrapping


def _wrap_again(
    keeps_whole: bool, param_dtype: torch.dtype | None, unit_elems: int, earlier: Wrapping
) -> Wrapping:
    """With the parameters that the root has now, and all settings as they were. Collective."""
    root = earlier.root
    ignored = [each for each in root.parameters() if id(each) in earlier.ignored]
    buffers = [each for name, each in root.named_buffers() if name in earlier.ignored_buffers]
    wrapping = wrap(
        root,
        earlier.engine.mesh,
        ignored=[*ignored, *buffers],
        keeps_whole=keeps_whole,
        param_dtype=param_dtype,
        unit_elems=unit_elems,
        is_again=True,
        sum_group=earlier.engine.sum_group,
    )
    wrapping.synchronises_buffers = earlier.synchronises_buffers
    wrapping.reducer.succeed(earlier.reducer)
    extend_policies(root, earlier.ignored)
    return wrapping
