"""The names that a pickle from release 0.1.0 may hold, such as that of torch.save(model)."""

import sys
from types import ModuleType
from typing import Any

from shardwright.torch._optim import fused, scaler
from shardwright.torch._state import state_dict
from shardwright.torch._units import forward
from shardwright.torch._wrappers import ddp, fsdp, fully_shard

_BY_MODULE: dict[str, dict[str, Any]] = {
    "_ddp": {"DistributedDataParallel": ddp.DistributedDataParallel},
    "_forward": {
        "Scope": forward.Scope,
        "_enter": forward._enter,
        "_leave": forward._leave,
        "call_as_forward": forward.call_as_forward,
    },
    "_fsdp": {"FullyShardedDataParallel": fsdp.FullyShardedDataParallel},
    "_fully_shard": {"_rebuild": fully_shard._rebuild},
    "_fused": {"FusedAdam": fused.FusedAdam, "FusedLAMB": fused.FusedLAMB},
    "_scaler": {"GradScaler": scaler.GradScaler},
    "_state_dict": {
        "_gather_own_parameters": state_dict._gather_own_parameters,
        "_copy_in_place_of_assigning": state_dict._copy_in_place_of_assigning,
    },
}


def install() -> None:
    for name, members in _BY_MODULE.items():
        module = ModuleType(f"shardwright.torch.{name}")
        vars(module).update(members)
        sys.modules[module.__name__] = module
