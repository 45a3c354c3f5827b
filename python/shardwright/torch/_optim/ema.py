"""A moving average of a wrapped model's weights, sharded as the model is."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from shardwright._native import sw
from shardwright.torch._engine.model import Engine
from shardwright.torch._units.names import unwrapped
from shardwright.torch._units.wrapping import Wrapping, required_wrappings, wrapping_of


class EMA:
    """Starts as the model's weights. Creating one is collective.

    `module` is a frozen model in eval mode that holds the average, and any rank may call it alone.
    Its buffers follow the model's.
    """

    def __init__(self, model: nn.Module, decay: float = 0.999) -> None:
        if not 0 <= decay <= 1:
            raise ValueError(f"decay must be from 0 to 1, not {decay}")
        self.decay = decay
        self._source = unwrapped(model)
        originals = required_wrappings(model, "EMA")
        # Placeholders keep deepcopy from gathering the weights.
        memo: dict[Any, Any] = {"shardwright copy": True}
        for param in (param for original in originals for param in original.params):
            memo[id(param)] = nn.Parameter(torch.empty_like(param, device="meta"), False)
        self.module = copy.deepcopy(self._source, memo).requires_grad_(False).eval()
        self._pairs = []
        for original in originals:
            like = original.engine
            specs = [spec._replace(is_frozen=True) for spec in like.specs]
            engine = Engine(like.mesh, specs, like.dtype)
            params = [memo[id(param)] for param in original.params]
            self._pairs.append((Wrapping(self.module, engine, params, is_plain=False), original))
        self._world = originals[-1].world
        self._serial = next(self._world.serials)
        self._world.averages[self._serial] = self
        self._average(0.0)

    def _average(self, decay: float) -> None:
        for average, original in self._pairs:
            if any(wrapping_of(param) is not original for param in original.params[:1]):
                raise RuntimeError("the model has been wrapped again since this EMA was made")
            average.store_like(original)
            average.prepare_for_engine()
            original.prepare_for_engine()
            sw.model_average(average.engine.model, original.engine.model, decay)
            average.note_engine_wrote()
        with torch.no_grad():
            for ours, theirs in zip(
                self.module.parameters(), self._source.parameters(), strict=True
            ):
                if wrapping_of(ours) is None:
                    is_averaged = ours.is_floating_point()
                    ours.copy_(ours.lerp(theirs, 1 - decay) if is_averaged else theirs)
            for buffer, source in zip(self.module.buffers(), self._source.buffers(), strict=False):
                if buffer.shape == source.shape:
                    buffer.copy_(source)

    def update(self, decay: float | None = None) -> None:
        """Sets the average to decay * average + (1 - decay) * weights. Collective."""
        decay = self.decay if decay is None else decay
        if self._world.join is not None:
            self._world.join.announce(lambda: ("average", self._serial, decay))
        self._average(decay)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        """Whole tensors, which the model can load. Not collective."""
        return self.module.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Collective."""
        self.module.load_state_dict(state_dict)
