"""Accelerate, with all of its private names that the binding uses.

It is told of no FSDP. It then goes its way for DDP, which is right for sharded parameters too,
since they answer as whole tensors. So do transformers' Trainer and TRL, which ask it.
"""

import contextlib
import copy
import dataclasses
import os
import re
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import CPUOffload, CPUOffloadPolicy, ShardingStrategy

from shardwright.torch._integrations.gathering import copying_weights, gathered
from shardwright.torch._integrations.patching import Library, arguments_of, shadowing
from shardwright.torch._integrations.plan import Plan, wrappings_covering
from shardwright.torch._ranks.launcher import started_rank_count
from shardwright.torch._refusal import refuse
from shardwright.torch._wrappers.fully_shard import add_fsdp_methods

_SETTINGS = "_shardwright_settings"
_USE_A_STRATEGY = "leave it out, and choose with --strategy how the model is sharded"
_REFUSED = {
    "deepspeed": "DeepSpeed",
    "deepspeed_plugin": "DeepSpeed",
    "deepspeed_plugins": "DeepSpeed",
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "megatron_lm_plugin": "Megatron-LM",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "torch_tp_plugin": "tensor parallelism",
}
_MAPPED_OPTIONS = {
    *("fsdp_version", "sharding_strategy", "reshard_after_forward", "mixed_precision_policy"),
    *("auto_wrap_policy", "transformer_cls_names_to_wrap", "min_num_params", "cpu_offload"),
    *("ignored_modules", "param_init_fn", "activation_checkpointing"),
    # The engine's own way serves for these, and no result depends on them.
    *("backward_prefetch", "forward_prefetch", "limit_all_gathers", "use_orig_params"),
    *("state_dict_type", "state_dict_config", "optim_state_dict_config"),
}


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "false").lower() in ("true", "1")


def has_only_cpus() -> bool:
    return not torch.accelerator.is_available()


def refuse_other_engines(arguments: dict[str, Any]) -> None:
    for name, what in _REFUSED.items():
        if arguments.get(name) is not None or (name.isupper() and _is_set(name)):
            refuse(f"{what} ({name})", _USE_A_STRATEGY)


def load_on_every_rank() -> None:
    """Or transformers would leave the weights of other ranks for PyTorch's FSDP to fill."""
    if _is_set("FSDP_CPU_RAM_EFFICIENT_LOADING"):
        warnings.warn(
            "shardwright turns cpu_ram_efficient_loading off, so every rank loads the model; "
            "with shardwright.torch.load_pretrained() each reads only its shards",
            stacklevel=1,
        )
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"


def _strategy_of(plugin: Any) -> ShardingStrategy:
    if plugin.reshard_after_forward is False:
        return ShardingStrategy.SHARD_GRAD_OP
    given = [plugin.sharding_strategy, plugin.reshard_after_forward]
    named = [each for each in given if isinstance(each, ShardingStrategy)]
    default = ShardingStrategy.FULL_SHARD
    return next((each for each in named if each is not default), default)


def _check_options(plugin: Any, parallelism: Any) -> None:
    for field in dataclasses.fields(plugin) if plugin is not None else ():
        value = getattr(plugin, field.name)
        if field.name not in _MAPPED_OPTIONS and value and value != field.default:
            refuse(f"the FSDP option {field.name}", "leave it out")
    for field in dataclasses.fields(parallelism) if parallelism is not None else ():
        is_other_kind = field.name.endswith("_size") and not field.name.startswith("dp_")
        if is_other_kind and getattr(parallelism, field.name) > 1:
            refuse(f"ParallelismConfig's {field.name}", "it is data parallel only")


def _plan_for(model: nn.Module, plugin: Any, parallelism: Any) -> Plan:
    plan = Plan()
    if plugin is not None:
        plugin = copy.copy(plugin)  # the policy that it finds is for one model
        plugin.set_auto_wrap_policy(model)
        ignored = plugin.ignored_modules
        if isinstance(ignored, str):
            ignored = [each for name, each in model.named_modules() if re.fullmatch(ignored, name)]
        offload = plugin.cpu_offload
        is_offloaded = isinstance(offload, CPUOffloadPolicy) or getattr(
            offload, "offload_params", False
        )
        plan.strategy = _strategy_of(plugin)
        plan.arguments = {
            "auto_wrap_policy": plugin.auto_wrap_policy,
            "mixed_precision": plugin.mixed_precision_policy,
            "ignored_modules": ignored,
            "param_init_fn": plugin.param_init_fn,
            "cpu_offload": CPUOffload(is_offloaded),
        }
        if plugin.activation_checkpointing:
            plan.recomputed = plugin.auto_wrap_policy or True
    if parallelism is not None:
        shape = (parallelism.dp_replicate_size, parallelism.dp_shard_size)
        if shape[0] * shape[1] not in (1, dist.get_world_size()):
            raise ValueError(
                f"dp_replicate_size and dp_shard_size are {shape}, but there are "
                f"{dist.get_world_size()} ranks"
            )
        if shape[0] > 1 and shape[1] > 1:
            plan.strategy, plan.arguments["device_mesh"] = ShardingStrategy.HYBRID_SHARD, shape
        elif shape[0] > 1:
            plan.strategy = ShardingStrategy.NO_SHARD
        elif shape[1] > 1 and plugin is None:
            plan.strategy = ShardingStrategy.FULL_SHARD
    return plan.as_chosen()


def serve(library: Library) -> None:
    """What a model needs that the script has wrapped itself."""

    @library.around("utils.other.save", "obj", "save_on_each_node")
    def save(original: Any, *args: Any, **kwargs: Any) -> None:
        arguments, state = arguments_of(original, args, kwargs), library.module.PartialState()
        is_per_host = arguments.get("save_on_each_node")
        is_wanted = state.is_local_main_process if is_per_host else state.is_main_process
        saved = gathered(arguments["obj"], is_wanted)
        if is_wanted or state.distributed_type.value == "XLA":  # which gathers for itself
            original(**arguments | {"obj": saved})

    @library.around("Accelerator.save_state")
    def save_state(original: Any, accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        get_state_dict = accelerator.get_state_dict

        def get_if_wanted(*args: Any, **kwargs: Any) -> Any:
            with copying_weights(accelerator.is_local_main_process):
                return get_state_dict(*args, **kwargs)

        with shadowing(accelerator, get_state_dict=get_if_wanted):
            return original(accelerator, *args, **kwargs)

    @library.around("Accelerator.save_model", "model")
    def save_model(
        original: Any, accelerator: Any, model: nn.Module, *args: Any, **kwargs: Any
    ) -> None:
        """The other ranks would copy the whole model, and write none of it."""
        is_as_ddp = accelerator.distributed_type.value.startswith("MULTI_")
        if accelerator.is_local_main_process or not (is_as_ddp and wrappings_covering(model)):
            original(accelerator, model, *args, **kwargs)

    @library.around("PartialState.set_device")
    def set_device(original: Any, state: Any) -> None:
        original(state)
        if state.device.type == "cpu":  # torch.load() knows no "cpu:0"
            state.device = torch.device("cpu")


def take_over(library: Library) -> None:
    accelerate = library.module
    load_on_every_rank()

    @library.around("PartialState.__init__", "cpu")
    def start(original: Any, state: Any, cpu: bool = False, **kwargs: Any) -> None:
        """Unless it is told to use the CPU, each rank there would train alone."""
        refuse_other_engines({})
        original(state, cpu or has_only_cpus(), **kwargs)

    @library.around("FullyShardedDataParallelPlugin.__post_init__")
    def make_plugin(original: Any, plugin: Any) -> None:
        if plugin.cpu_ram_efficient_loading is not None:
            os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = str(plugin.cpu_ram_efficient_loading)
        load_on_every_rank()
        plugin.cpu_ram_efficient_loading = False
        # Ranks always start from rank 0's weights, and Accelerate refuses the option on the CPU.
        os.environ.pop("FSDP_SYNC_MODULE_STATES", None)
        plugin.sync_module_states = None
        original(plugin)

    @library.around("Accelerator.__init__", "fsdp_plugin")
    def make_accelerator(original: Any, *args: Any, **kwargs: Any) -> None:
        arguments = arguments_of(original, args, kwargs)
        refuse_other_engines(arguments)
        if "fp8" in (arguments.get("mixed_precision"), os.getenv("ACCELERATE_MIXED_PRECISION")):
            refuse("mixed_precision='fp8'", "use bf16")
        settings = []
        for name, variable, default in [
            ("fsdp_plugin", "ACCELERATE_USE_FSDP", "FullyShardedDataParallelPlugin"),
            ("parallelism_config", "ACCELERATE_USE_PARALLELISM_CONFIG", "ParallelismConfig"),
        ]:
            given = arguments.pop(name, None)
            settings.append(
                library.get(accelerate, default)() if given is None and _is_set(variable) else given
            )
        _check_options(*settings)
        variables = ("ACCELERATE_USE_FSDP", "ACCELERATE_USE_PARALLELISM_CONFIG")
        hidden = {name: os.environ.pop(name) for name in variables if name in os.environ}
        try:
            original(**arguments)
        finally:
            os.environ.update(hidden)
        vars(arguments["self"])[_SETTINGS] = settings

    @library.around("accelerator.Join")
    @contextlib.contextmanager
    def join(_original: Any, joinables: list[Any], enable: bool = True, **options: Any) -> Any:
        """For join_uneven_inputs(). One model's join() holds for all that share its ranks."""
        with joinables[0].join(enable=enable, **options):
            yield

    @library.around("Accelerator.prepare_model", "device_placement", "evaluation_mode")
    def prepare_model(
        original: Any,
        accelerator: Any,
        model: nn.Module,
        device_placement: bool | None = None,
        evaluation_mode: bool = False,
    ) -> Any:
        kind = accelerator.distributed_type.value
        if kind == "NO" and started_rank_count() == 1:
            return original(accelerator, model, device_placement, evaluation_mode)
        if not kind.startswith("MULTI_"):
            raise RuntimeError(
                f"Accelerate's distributed_type is {kind}, on {started_rank_count()} ranks; call "
                "shardwright.torch.enable() before making an Accelerator or TrainingArguments"
            )
        plugin, parallelism = vars(accelerator).get(_SETTINGS, (None, None))
        plan = _plan_for(model, plugin, parallelism)
        is_trained = not evaluation_mode and any(p.requires_grad for p in model.parameters())
        wrapper = None
        if is_trained or plan.strategy is not ShardingStrategy.NO_SHARD:
            wrapper = plan.apply(model, accelerator.device)
        is_fsdp = plugin is not None or hasattr(model, "no_sync")
        # It adds autocast, and compiles. In evaluation mode it puts no DDP around the model.
        result = original(accelerator, model, device_placement, is_fsdp or not is_trained)
        if plugin is not None and wrapper is not None:
            if plugin.fsdp_version != 1:
                add_fsdp_methods(model)
            elif result is model and is_trained:
                return wrapper
        return result
