"""Every private name of PyTorch that the binding uses.

Each has a fallback, or else its use raises an error that names the version of PyTorch.
"""

import contextlib
import ctypes
import functools
import importlib
import operator
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule, ShardingStrategy

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Test = Callable[[torch.Tensor], bool]


def _lacking(name: object) -> NotImplementedError:
    return NotImplementedError(
        f"shardwright needs {name}, which PyTorch {torch.__version__} doesn't have; "
        "upgrade shardwright, or install a PyTorch that it supports"
    )


def _find(path: str, fallback: Any = None) -> Any:
    """What "module:name" stands for. Without a fallback, a missing one fails when it is called."""

    def missing(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise _lacking(path.replace(":", "."))

    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return missing if fallback is None else fallback


def _checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function that uses private attributes."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except AttributeError as error:
            raise _lacking(error.name) from error

    return call


def _attribute(name: str) -> Callable[[Any], Any]:
    get = operator.attrgetter(name)

    def read(owner: Any) -> Any:
        try:
            return get(owner)
        except AttributeError as error:
            raise _lacking(f"{type(owner).__name__}.{name}") from error

    return read


# Tensors and their memory

apply_to_tensors = _find("torch.distributed.utils:_apply_to_tensors")
body_of = _attribute("_cdata")  # changes when the tensor is swapped
forbid_data_ptr = _find("torch._C:_set_throw_on_mutable_data_ptr")
has_storage = _find("torch._C:_has_storage")
is_alias_of = _find("torch._C:_is_alias_of")
make_wrapper_subclass = _find("torch:Tensor._make_wrapper_subclass")
no_torch_function = _find("torch._C:_disabled_torch_function_impl")
return_to_gpu = _find("torch.cuda:_maybe_exchange_device", torch.cuda.set_device)  # no new context
storage_at = _find("torch._C:_construct_storage_from_data_pointer")
swap_bodies = _find("torch._C:_swap_tensor_impl")
version_of = _attribute("_version")
without_dispatch = _find("torch._C:_DisableTorchDispatch")
without_subclass_functions = _find("torch._C:DisableTorchFunctionSubclass")


class _StorageHead(ctypes.Structure):
    """How c10::StorageImpl begins in the versions that have no _swap_data_ptr_."""

    _fields_ = (
        ("table_and_counts", ctypes.c_int64 * 2),
        ("address", ctypes.c_size_t),
        ("deleter_and_context", ctypes.c_size_t * 2),
        ("device", ctypes.c_int64),
        ("size_bytes", ctypes.c_int64),
    )


@_checked
def _swap_memory_by_hand(first: torch.UntypedStorage, second: torch.UntypedStorage) -> None:
    heads = [_StorageHead.from_address(each._cdata) for each in (first, second)]
    for head, storage in zip(heads, (first, second), strict=True):
        if (head.address, head.size_bytes) != (storage.data_ptr(), storage.nbytes()):
            raise _lacking("torch.UntypedStorage._swap_data_ptr_")
    copies = [_StorageHead.from_buffer_copy(head) for head in heads]
    for head, other in zip(heads, reversed(copies), strict=True):
        head.address, head.deleter_and_context = other.address, other.deleter_and_context
        head.device, head.size_bytes = other.device, other.size_bytes


swap_memory = _find("torch:UntypedStorage._swap_data_ptr_", _swap_memory_by_hand)


@_checked
def use_count(storage: torch.UntypedStorage) -> int:
    return torch._C._storage_Use_Count(storage._cdata)


@_checked
def current_raw_stream(device_index: int) -> int:
    return torch._C._cuda_getCurrentRawStream(device_index)


def allow_in_foreach(kind: type) -> None:
    for module in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
        _find(f"{module}:_foreach_supported_types", []).append(kind)


# Operators

operation_name = _attribute("_opname")
overload_name = _attribute("_overloadname")
schema_of = _attribute("_schema")


@_checked
def can_decompose(func: Any) -> bool:
    return bool(func._can_decompose())


# Autograd

current_autograd_node = _find("torch._C:_current_autograd_node")
post_accumulate_hooks = _attribute("_post_accumulate_grad_hooks")
_current_graph_task = _find("torch._C:_current_graph_task_id")


def is_in_backward() -> bool:
    return bool(_current_graph_task() != -1)


@_checked
def queue_callback(callback: Callable[[], None]) -> None:
    """For the end of the backward that is running."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


@_checked
def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


@_checked
def run_early(node: Any) -> None:
    node._set_sequence_nr(1 << 62)


@_checked
def gradient_hooks(tensor: torch.Tensor) -> tuple[Any, Any]:
    return tensor._backward_hooks, tensor._post_accumulate_grad_hooks


def set_gradient_hooks(tensor: torch.Tensor, hooks: tuple[Any, Any]) -> None:
    tensor._backward_hooks, tensor._post_accumulate_grad_hooks = hooks


# Compiling and tracing

COMPILED_CHILD = "_orig_mod"
COMPILER_S_ATTRIBUTES = ("_dynamo", "_has_dynamo")  # how their names begin, on a tensor
compiler_callback = _find("torch._C._dynamo.eval_frame:get_eval_frame_callback")
_INTERNALS = torch.__file__.removesuffix("_init__.py")
script: Any = torch._C  # TorchScript's classes
_TORCHSCRIPT_WRITERS = {
    "ScriptModule": "save save_to_buffer _save_for_mobile _save_to_buffer_for_mobile",
    "ScriptFunction": "save save_to_buffer",
    "ScriptModuleSerializer": "serialize",  # torch.package
    # The first of these is the first to get an ONNX model's weights.
    "": "_jit_pass_onnx_unpack_quantized_weights _save_jit_module _save_jit_module_to_bytes",
}


@_checked
def is_transforming() -> bool:
    """Whether a forward is being recorded or runs under torch.func, and so trains nothing."""
    return (
        torch._C._get_tracing_state() is not None
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
    )


@_checked
def never_compiled(function: _Function) -> _Function:
    """Keeps torch.compile out of a function that PyTorch calls from C++, and of all that it calls.

    Unlike torch.compiler.disable, this adds nothing to each call.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@_checked
def compiled_only_inline(function: _Function) -> _Function:
    """torch.compile traces the function as part of a caller, but makes no graph of it alone."""
    frames = torch._C._dynamo.eval_frame
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


@_checked
def guard_compiled_code_on_hooks() -> None:
    """By default, code from a module with no hooks also runs for a like module that has some."""
    torch._dynamo.config.skip_nnmodule_hook_guards = False


def is_called_by_internals() -> bool:
    """Whether the caller's caller is in a private part of PyTorch, such as its compiler."""
    return sys._getframe(2).f_code.co_filename.startswith(_INTERNALS)


def is_compiled(module: nn.Module) -> bool:
    own = vars(module)
    return own.get("_compiled_call_impl") is not None or (
        hasattr(own.get("forward"), "_torchdynamo_orig_callable")
    )


def after_compiling_module(hook: Callable[[nn.Module], None]) -> None:
    """`hook` gets what each later torch.compile(module) returns."""
    kind = _find("torch._dynamo.eval_frame:OptimizedModule")
    create = kind.__init__

    @functools.wraps(create)
    def create_and_hook(module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        create(module, *args, **kwargs)
        hook(module)

    kind.__init__ = create_and_hook


def before_compiling_graph(replacement_for: Callable[[Any], Any]) -> None:
    """A traced graph goes to the compiler's backend only if it has no replacement."""
    kind = _find("torch._dynamo.output_graph:OutputGraph")
    compile_graph = _attribute("call_user_compiler")(kind)

    @functools.wraps(compile_graph)
    def replace_or_compile(output: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        return replacement_for(graph) or compile_graph(output, graph, *args, **kwargs)

    kind.call_user_compiler = replace_or_compile


def traced_input(node: torch.fx.Node) -> Any:
    """The real value, if the node is an input of its graph."""
    return getattr(node.meta.get("grapharg"), "example", None)


def traced_value(node: torch.fx.Node) -> Any:
    return node.meta.get("example_value")


@_checked
def graphs_of(script_module: Any) -> list[Any]:
    return [script_module._get_method(name).graph for name in script_module._method_names()]


def wrap_torchscript_writers(wrap: Callable[[Any], Any]) -> None:
    for class_name, names in _TORCHSCRIPT_WRITERS.items():
        owner = getattr(script, class_name, None) if class_name else script
        for name in names.split():
            if hasattr(owner, name):
                setattr(owner, name, wrap(getattr(owner, name)))


# Modules

CHILDREN = "_modules"
WRAPPER_CHILDREN = (COMPILED_CHILD, "_checkpoint_wrapped_module")
BatchNorm = _find(
    "torch.nn.modules.batchnorm:_BatchNorm",
    (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
)
own_buffers = _attribute("_buffers")
children_of = _attribute(CHILDREN)
own_parameters = _attribute("_parameters")
state_dict_hooks = _attribute("_state_dict_hooks")


@_checked
def surround_forward(module: nn.Module, before: Any, after: Any) -> None:
    """Hooks that take keywords and are always called. PyTorch would number them anew for each
    module, and then compile each block by itself, since its guards compare the numbers."""
    key = -1
    before_hooks: Any = module._forward_pre_hooks
    before_hooks[key], module._forward_hooks[key] = before, after
    before_hooks.move_to_end(key, last=False)
    module._forward_pre_hooks_with_kwargs[key] = module._forward_hooks_always_called[key] = True


def is_in_functional_call() -> bool:
    """Then the parameters in a module may be there for this forward alone."""
    callers = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_globals.get("__name__") == "torch.nn.utils.stateless" for frame in callers)


def reset_method(module: nn.Module) -> Any:
    return getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)


# Optimizers, schedulers and scalers


def optimizers_in_backward(param: torch.Tensor) -> Any:
    return getattr(param, "_in_backward_optimizers", ())


def clears_gradients_in_backward() -> bool:
    return os.environ.get("DDP_OVERLAPPED_OPTIM_SET_GRADS_TO_NONE") != "0"


@_checked
def unhook_optimizers_in_backward(param: torch.Tensor) -> None:
    pytorch = importlib.import_module("torch.distributed.optim.apply_optimizer_in_backward")
    pytorch.param_to_acc_grad_map.pop(param, None)
    for handle in pytorch.param_to_optim_hook_handle_map.pop(param, ()):
        handle.remove()


def inner_schedulers(scheduler: Any) -> Any:
    return getattr(scheduler, "_schedulers", ())


@_checked
def scaler_state(scaler: torch.amp.GradScaler, optimizer: Any) -> dict[str, Any]:
    return scaler._per_optimizer_states[id(optimizer)]


@_checked
def scale_of(scaler: torch.amp.GradScaler) -> torch.Tensor:
    return scaler._check_scale_growth_tracker("step")[0]


# Process groups

PrefixStore = _find("torch._C._distributed_c10d:PrefixStore")
default_store = _find("torch.distributed.distributed_c10d:_get_default_store")


def mesh_without_groups(device_type: str, ranks: torch.Tensor) -> Any:
    return dist.device_mesh.DeviceMesh(device_type, ranks, _init_backend=False)


@_checked
def default_group_devices() -> Any:
    return dist.distributed_c10d._get_default_group()._device_types


def default_group_timeout_s(fallback: float) -> float:
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):
        group: Any = dist.distributed_c10d._get_default_group()
        return float(group._get_backend(group._device_types[0]).options._timeout.total_seconds())
    return fallback


@_checked
def source_rank(work: Any) -> int:
    return int(work._source_rank())


# Standing in for PyTorch's wrappers

# Where scripts and libraries import them from.
HOMES_OF_WRAPPERS = (
    *("torch.nn.parallel", "torch.nn.parallel.distributed", "torch.distributed.fsdp"),
    *("torch.distributed.fsdp.fully_sharded_data_parallel", "torch.distributed.fsdp._fully_shard"),
    *("torch.distributed._composable", "torch.distributed._composable.fsdp"),
    "torch.distributed._composable.fsdp.fully_shard",
)
# These need PyTorch's own, so they must have imported them before they are replaced.
USERS_OF_WRAPPERS = ("torch.distributed._composable", "torch.distributed.checkpoint.state_dict")
_CHECKPOINT_WRAPPER = "torch.distributed.algorithms._checkpoint.checkpoint_wrapper"
add_checkpoint_wrappers = _find(f"{_CHECKPOINT_WRAPPER}:apply_activation_checkpointing")


def lend_private_statics(theirs: type, ours: type) -> None:
    """PyTorch reaches these through the class's name, which is about to stand for ours."""
    for name, value in vars(theirs).items():
        is_static = isinstance(value, staticmethod | classmethod) or name == "_active_ddp_module"
        if is_static and name.startswith("_") and not hasattr(ours, name):
            setattr(ours, name, value)


def has_checkpoint_wrappers(model: nn.Module) -> bool:
    return any("_checkpoint_wrapped_module" in children_of(each) for each in model.modules())


# PyTorch's FSDP

HYBRID_SHARD_ZERO2 = getattr(ShardingStrategy, "_HYBRID_SHARD_ZERO2", None)


def is_in_pytorch_s_fsdp(param: torch.Tensor) -> bool:
    """Then that averages its gradient, and changes its shape at will."""
    return hasattr(param, "_fsdp_flattened")


def is_managed_by_pytorch_s_fsdp(module: nn.Module) -> bool:
    return "_is_fsdp_managed_module" in vars(module)


def full_precision_classes(policy: Any) -> tuple[type, ...]:
    return tuple(getattr(policy, "_module_classes_to_ignore", ()))


def run_wrap_policy(policy: Any, root: nn.Module) -> Any:
    """The chosen modules with their settings, or None unless it is one of PyTorch's classes."""
    return policy._run_policy(root, set(), {}) if hasattr(policy, "_run_policy") else None


def let_pytorch_shard_again(ours: type, original: type) -> None:
    """Its fully_shard() can't derive a class from one that is an FSDPModule already."""
    classes = _find("torch.distributed.fsdp._fully_shard._fully_shard:cls_to_fsdp_cls", {})
    if not issubclass(original, FSDPModule):
        classes[ours] = type(f"FSDP{original.__name__}", (FSDPModule, original), {})


# PyTorch's DDP

DDP_IGNORED = "_ddp_params_and_buffers_to_ignore"
ddp_comm_hooks = _attribute("_comm_hooks")
ddp_delayed_parameters = _attribute("_delay_all_reduce_params")
ddp_is_joining = _attribute("_join_config.enable")
ddp_parameters = _attribute("_module_parameters")
is_join_enabled = _attribute("_enable")
join_hooks = _attribute("_join_hooks")
join_throws = _attribute("_throw_on_early_termination")


def name_modifiers(module: nn.Module) -> Any:
    """The children that torch.distributed.checkpoint leaves out of names."""
    return getattr(type(module), "_fqn_modifiers", lambda _: {})(module)


@_checked
def narrow_checkpoint_s_ddp(counts: Callable[[Any], bool]) -> None:
    pytorch: Any = importlib.import_module("torch.distributed.checkpoint.state_dict")
    ddp = pytorch.DDP

    class Narrowed(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, ddp) and counts(value)

    pytorch.DDP = Narrowed("DDP", (), {})


def has_replicate(modules: list[nn.Module]) -> bool:
    """replicate() takes hold of a module's parameters during its first forward."""
    kind = getattr(sys.modules.get("torch.distributed._composable.replicate"), "DDP", None)
    return kind is not None and any(isinstance(module, kind) for module in modules)


def ddp_ignored_names(module: nn.Module) -> Any:
    """PyTorch knows the root's own parameters by a leading dot."""
    return {name.removeprefix(".") for name in getattr(module, DDP_IGNORED, ())}


@_checked
def replace_ddp_reducer(ddp: Any, is_left_out: _Test) -> None:
    rows = zip(*ddp._build_params_for_reducer(), strict=True)
    kept = [row for row in rows if not is_left_out(row[0])]
    # A reducer needs a parameter. One that never gets a gradient keeps it idle.
    kept = kept or [(nn.Parameter(torch.zeros(1, device=ddp.device)), False)]
    ddp._remove_autograd_hooks()
    ddp._ddp_init_helper([row[0] for row in kept], [row[1] for row in kept], {}, ddp.static_graph)
    if ddp.static_graph:
        ddp.static_graph = False
        ddp._set_static_graph()
    for hook, state in ddp._comm_hooks:
        dist._register_comm_hook(ddp.reducer, state, hook)  # type: ignore[attr-defined]


@_checked
def hook_ddp(before_forward: Callable[[Any], None], is_unsent: _Test) -> None:
    """PyTorch has no hook that replicate() would run too, so two of its functions are wrapped."""
    pytorch: Any = nn.parallel.distributed
    pre_forward = pytorch.DistributedDataParallel._pre_forward
    send_state = pytorch._sync_module_states

    def checked_pre_forward(ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
        before_forward(ddp)
        return pre_forward(ddp, *args, **kwargs)

    def send_other_state(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        ours = {name for name, param in module.named_parameters() if is_unsent(param)}
        kwargs["params_and_buffers_to_ignore"] = ours.union(kwargs["params_and_buffers_to_ignore"])
        return send_state(module, *args, **kwargs)

    pytorch.DistributedDataParallel._pre_forward = checked_pre_forward
    pytorch._sync_module_states = send_other_state


# torch.distributed.checkpoint

# Where each step is looked up. Versions differ in which of the last few they have.
_CHECKPOINT_STEPS = {
    "export": ["checkpoint.state_dict:_maybe_full_or_cpu_state_dict"],
    "broadcast all": ["checkpoint.state_dict:_broadcast_state_dict"],
    "broadcast some": ["_state_dict_utils:_broadcast_tensors"],
    "set optimizers": ["checkpoint.state_dict:_load_optim_state_dict"],
    "load": ["checkpoint.state_dict_loader:_load_state_dict"],
    "collect": ["checkpoint.state_dict_saver:_stateful_to_state_dict"],
    "save": ["checkpoint.state_dict_saver:_save_state_dict"],
    "stage": [
        "checkpoint.staging:_create_cpu_state_dict",
        "checkpoint.state_dict_saver:_create_cpu_state_dict",
        "checkpoint._state_dict_stager:StateDictStager.stage",
    ],
}


def is_saving_alone() -> bool:
    """Whether the save() or async_save() that is running has no other rank in it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "torch.distributed.checkpoint.state_dict_saver":
            given = frame.f_locals
            is_alone = given.get("no_dist") or not dist.is_initialized()
            return bool(is_alone or dist.get_world_size(given.get("process_group")) == 1)
    return False


def gathered_if_fsdp1_s(tensor: Any) -> Any:
    """load_sharded_optimizer_state_dict() gives these. Collective for them."""
    if not isinstance(tensor, _find("torch.distributed._shard.sharded_tensor:ShardedTensor", ())):
        return tensor
    return _find("torch.distributed._state_dict_utils:_all_gather_sharded_tensor")(tensor)


def wrap_checkpoint_steps(wrappers: dict[str, Callable[..., Any]]) -> bool:
    """Each wrapper gets the original function first. Wraps none unless all steps are found."""

    def places(step: str) -> list[tuple[Any, str]]:
        found = []
        for path in _CHECKPOINT_STEPS[step]:
            owner, name = re.split(r"[.:](?=\w+$)", f"torch.distributed.{path}")
            found.append((_find(owner if ":" in owner else f"{owner}:", False), name))
        return [(owner, name) for owner, name in found if hasattr(owner, name)]

    def wrapped(original: Any, wrapper: Callable[..., Any]) -> Any:
        return functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))

    if not all(map(places, wrappers)):
        return False
    for step, wrapper in wrappers.items():
        for owner, name in places(step):
            setattr(owner, name, wrapped(getattr(owner, name), wrapper))
    return True


# What load_pretrained() needs, mostly of transformers

computed_buffer_names = _attribute("_non_persistent_buffers_set")


def transformers_initialiser(model: Any) -> Callable[[nn.Module], None]:
    return getattr(model, "_init_weights", lambda _module: None)


def transformers_ignored_names(model: Any) -> list[str]:
    return list(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())


def transformers_renaming(model: Any) -> Callable[[str], tuple[str, Any, str]] | None:
    """From a stored name to the model's, with the converter and its pattern if the values must be
    converted too. Before version 5 there is none."""
    mapping = _find("transformers.conversion_mapping:get_model_conversion_mapping", False)
    rename = _find("transformers.core_model_loading:rename_source_key", False)
    if not mapping or not rename:
        return None
    rules = mapping(model)
    converters = [each for each in rules if hasattr(each, "operations")]
    renamings = [each for each in rules if not hasattr(each, "operations")]

    def renamed(name: str) -> tuple[str, Any, str]:
        new, pattern = rename(name, renamings, converters)
        return new, next((c for c in converters if pattern in c.source_patterns), None), pattern

    return renamed
