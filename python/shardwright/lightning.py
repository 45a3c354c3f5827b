"""Strategies that shard a model for Lightning's Trainer and Fabric. See docs/libraries.md."""

from typing import Any

from lightning.fabric.strategies.ddp import DDPStrategy as _FabricDDPStrategy
from lightning.pytorch.strategies.ddp import DDPStrategy as _TrainerDDPStrategy

from shardwright.torch._integrations.enabling import check_patches
from shardwright.torch._integrations.lightning import attach_plan
from shardwright.torch._integrations.plan import Plan, strategy_named

__all__ = ["ShardwrightFabricStrategy", "ShardwrightStrategy"]


class _Sharding:
    def __init__(
        self,
        strategy: str = "fsdp",
        *,
        auto_wrap_policy: Any = None,
        activation_checkpointing_policy: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        sum_group: int | str | None = None,
        **ddp_arguments: Any,
    ) -> None:
        """`strategy` is "ddp", "zero2", "fsdp" or "hsdp". The next four are as in FSDPStrategy,
        and the rest as in DDPStrategy."""
        check_patches("lightning.fabric", "lightning.pytorch")
        super().__init__(**ddp_arguments)
        arguments = {
            "auto_wrap_policy": auto_wrap_policy,
            "mixed_precision": mixed_precision,
            "device_mesh": device_mesh,
            "sum_group": sum_group,
        }
        plan = Plan(strategy_named(strategy), arguments, activation_checkpointing_policy)
        attach_plan(self, plan)


class ShardwrightStrategy(_Sharding, _TrainerDDPStrategy):
    """For lightning.Trainer(strategy=...)."""


class ShardwrightFabricStrategy(_Sharding, _FabricDDPStrategy):
    """For lightning.Fabric(strategy=...)."""
