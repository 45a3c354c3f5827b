"""torch.amp.GradScaler, with the engine's own check where the optimizer is a fused one."""

from typing import Any

import torch
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer

from shardwright.torch import _private
from shardwright.torch._optim.fused import FusedOptimizer


class GradScaler(torch.amp.GradScaler):
    """Takes torch.amp's arguments, and by default the device that there is.

    FusedAdam and FusedLAMB unscale and look for an overflow in the passes that they make anyway.
    """

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        super().__init__(
            device, init_scale, growth_factor, backoff_factor, growth_interval, enabled
        )

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not self.is_enabled() or not isinstance(optimizer, FusedOptimizer):
            return super().step(optimizer, *args, **kwargs)
        state = _private.scaler_state(self, optimizer)
        if state["stage"] is not OptState.READY or args or kwargs:
            return super().step(optimizer, *args, **kwargs)
        scale = _private.scale_of(self)
        found_inf = torch.zeros_like(scale)
        vars(optimizer).update(grad_scale=scale, found_inf=found_inf)
        try:
            result = optimizer.step()
        finally:
            del vars(optimizer)["grad_scale"], vars(optimizer)["found_inf"]
        state.update(stage=OptState.STEPPED, found_inf_per_device={scale.device: found_inf})
        return result
