"""Lightning's Trainer and Fabric, with all of their private names that the binding uses.

Their DDPStrategy shards a model first if it carries a plan. An FSDPStrategy is turned into one.
"""

import contextlib
import importlib
import warnings
from typing import Any

from torch import nn
from torch.distributed.fsdp.wrap import CustomPolicy
from torch.optim import Optimizer

from shardwright.torch import _private
from shardwright.torch._integrations.gathering import copying_weights, gathered
from shardwright.torch._integrations.patching import Library, arguments_of, shadowing
from shardwright.torch._integrations.plan import Plan, chosen, wrappings_covering
from shardwright.torch._integrations.pytorch import DistributedDataParallel
from shardwright.torch._ranks.launcher import ranks_per_host, started_rank_count
from shardwright.torch._refusal import refuse
from shardwright.torch._units.wrapping import is_loose, wrappings_of
from shardwright.torch._wrappers import ddp

_PLAN = "_shardwright_plan"


def attach_plan(strategy: Any, plan: Plan) -> None:
    vars(strategy)[_PLAN] = plan


def _has_plan(strategy: Any) -> bool:
    return _PLAN in getattr(strategy, "__dict__", ())


def _is_fabric(library: Library) -> bool:
    return "fabric" in library.module.__name__


def _part(library: Library, name: str) -> Any:
    return importlib.import_module(f"{library.module.__name__}.{name}")


def _connector(library: Library) -> str:
    if _is_fabric(library):
        return "connector._Connector"
    return "trainer.connectors.accelerator_connector._AcceleratorConnector"


def _serve_both(library: Library) -> None:
    method = "setup_module" if _is_fabric(library) else "_setup_model"

    @library.around(f"strategies.DDPStrategy.{method}")
    def wrap(original: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
        [module] = [*args, *kwargs.values()]
        if not _has_plan(strategy) and not wrappings_covering(module):
            return original(strategy, module)
        device = strategy.root_device
        if _has_plan(strategy):
            vars(strategy)[_PLAN].apply(module, device)
        device_ids = None if device.type == "cpu" else [device.index]
        return DistributedDataParallel(module, device_ids, **library.get(strategy, "_ddp_kwargs"))

    method = "module_init_context" if _is_fabric(library) else "tensor_init_context"

    @library.around(f"strategies.DDPStrategy.{method}", "empty_init")
    def init_context(original: Any, strategy: Any, empty_init: bool | None = None) -> Any:
        """Under FSDP an empty model is given values later. Here it would stay as it is."""
        return original(strategy, empty_init and not _has_plan(strategy))

    @library.around(f"{_connector(library)}._set_devices_flag_if_auto_passed")
    def count_devices(original: Any, connector: Any) -> None:
        """It counts one CPU, however many ranks have been started."""
        is_ours = chosen.is_enabled or _has_plan(library.get(connector, "_strategy_flag"))
        is_on_cpu = isinstance(connector.accelerator, _part(library, "accelerators").CPUAccelerator)
        if is_ours and is_on_cpu and library.get(connector, "_devices_flag") == "auto":
            connector._devices_flag = ranks_per_host() or "auto"
        original(connector)


def serve_fabric(library: Library) -> None:
    _serve_both(library)

    @library.around("strategies.Strategy.save_checkpoint", "state")
    def save(original: Any, *args: Any, **kwargs: Any) -> None:
        arguments = arguments_of(original, args, kwargs)
        strategy = arguments["self"]
        state = {
            key: strategy.get_optimizer_state(value) if isinstance(value, Optimizer) else value
            for key, value in arguments["state"].items()
        }
        with copying_weights(strategy.is_global_zero):
            original(**arguments | {"state": gathered(state, strategy.is_global_zero)})

    @library.around("strategies.model_parallel._has_dtensor_modules")
    def is_distributed(original: Any, value: object) -> bool:
        """How both ModelParallelStrategy classes find the model among what they save or load."""
        is_ours = isinstance(value, nn.Module) and bool(wrappings_of(value.parameters()))
        return is_ours or original(value)


def serve_trainer(library: Library) -> None:
    _serve_both(library)

    @library.around("strategies.Strategy.save_checkpoint", "checkpoint")
    def save(original: Any, *args: Any, **kwargs: Any) -> None:
        arguments = arguments_of(original, args, kwargs)
        checkpoint = gathered(arguments["checkpoint"], arguments["self"].is_global_zero)
        original(**arguments | {"checkpoint": checkpoint})

    @library.around("strategies.Strategy.lightning_module_state_dict")
    def state_dict(original: Any, strategy: Any) -> Any:
        with copying_weights(strategy.is_global_zero):
            return original(strategy)

    @library.around("strategies.ddp._sync_module_states")
    def send_weights(original: Any, module: nn.Module) -> None:
        """Before it validates or tests. Wrapped weights are equal already."""
        ours = [name for name, param in module.named_parameters() if not is_loose(param)]
        ignored = {_private.DDP_IGNORED: [*_private.ddp_ignored_names(module), *ours]}
        with shadowing(module, **ignored):
            original(module)

    def drive_reducer(original: Any, strategy: Any, *args: Any, **kwargs: Any) -> None:
        """Only PyTorch's DDP has one that must be told of a manual backward."""
        if not isinstance(strategy.model, ddp.DistributedDataParallel):
            original(strategy, *args, **kwargs)

    for name in ("pre_backward", "post_backward"):
        library.around(f"strategies.DDPStrategy.{name}")(drive_reducer)

    @library.around("strategies.Strategy.teardown")
    def teardown(original: Any, strategy: Any) -> None:
        """It would move the model to the CPU, but shards stay on their device."""
        module = strategy.lightning_module
        with contextlib.ExitStack() as stack:
            if module is not None and wrappings_of(module.parameters()):
                stack.enter_context(shadowing(module, cpu=lambda: module))
                stack.enter_context(shadowing(strategy, _optimizers=[]))
            original(strategy)


def _plan_of_fsdp(library: Library, fsdp: Any) -> Plan:
    arguments = dict(library.get(fsdp, "_fsdp_kwargs" if _is_fabric(library) else "kwargs"))
    arguments |= {"mixed_precision": fsdp.mixed_precision, "cpu_offload": fsdp.cpu_offload}
    recomputing = library.get(fsdp, "_activation_checkpointing_kwargs")
    policy = recomputing.get("auto_wrap_policy")
    if "check_fn" in recomputing:
        policy = CustomPolicy(recomputing["check_fn"])
    return Plan(fsdp.sharding_strategy, arguments, policy)


def _in_place_of_fsdp(library: Library, connector: Any, fsdp: Any) -> Any:
    strategies = _part(library, "strategies")
    if type(fsdp) is not strategies.FSDPStrategy:
        refuse(f"{type(fsdp).__name__}, a subclass of FSDPStrategy", "use shardwright.lightning's")
    name = "_precision_instance" if _is_fabric(library) else "_precision_plugin_flag"
    if isinstance(library.get(connector, name), _part(library, "plugins").FSDPPrecision):
        refuse("the plugin FSDPPrecision", "pass precision= instead")
    # The connector has taken the accelerator, the devices and the plugins from it already.
    strategy = strategies.DDPStrategy(
        process_group_backend=fsdp.process_group_backend,
        timeout=library.get(fsdp, "_timeout"),
        broadcast_buffers=False,
    )
    attach_plan(strategy, _plan_of_fsdp(library, fsdp))
    return strategy


def take_over(library: Library) -> None:
    strategies = _part(library, "strategies")
    registry = "STRATEGY_REGISTRY" if _is_fabric(library) else "StrategyRegistry"

    @library.around(f"{_connector(library)}._check_strategy_and_fallback")
    def choose_strategy(original: Any, connector: Any) -> None:
        flag = library.get(connector, "_strategy_flag")
        if isinstance(flag, strategies.DeepSpeedStrategy) or str(flag).startswith("deepspeed"):
            refuse("DeepSpeed", "leave it out, and choose with --strategy how the model is sharded")
        if isinstance(flag, str) and flag.startswith("fsdp"):
            flag = library.get(strategies, registry).get(flag)
        if isinstance(flag, strategies.FSDPStrategy):
            connector._strategy_flag = _in_place_of_fsdp(library, connector, flag)
        original(connector)

    @library.around(f"{_connector(library)}._init_strategy")
    def make_strategy(original: Any, connector: Any) -> None:
        original(connector)
        strategy = connector.strategy
        if isinstance(strategy, strategies.DDPStrategy):
            attach_plan(strategy, vars(strategy).get(_PLAN, Plan()).as_chosen())
        elif isinstance(strategy, strategies.ModelParallelStrategy):
            size = library.get(strategy, "_tensor_parallel_size")
            if (len(library.get(connector, "_parallel_devices")) if size == "auto" else size) > 1:
                refuse("tensor parallelism", "give ModelParallelStrategy tensor_parallel_size=1")
        elif started_rank_count() > 1:
            warnings.warn(
                f"shardwright: under Lightning's {type(strategy).__name__} each of the "
                f"{started_rank_count()} ranks works alone; leave out `devices` to share the work",
                stacklevel=1,
            )

    def with_launcher(original: Any, *args: Any, **kwargs: Any) -> Any:
        """For the other ranks, where Lightning starts them itself."""
        result = original(*args, **kwargs)
        command = result[0] if isinstance(result, tuple) else result
        if tuple(command[1 : 1 + len(chosen.command)]) != chosen.command:  # Trainer uses Fabric's
            command[1:1] = chosen.command
        return result

    for name in ("_basic_subprocess_cmd", "_hydra_subprocess_cmd"):
        library.around(f"strategies.launchers.subprocess_script.{name}")(with_launcher)
