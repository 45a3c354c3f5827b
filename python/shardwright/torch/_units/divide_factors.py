"""What a module's gradient is divided by."""

from torch import nn

from shardwright.torch._units.forward import own_parameters_of
from shardwright.torch._units.wrapping import wrappings_of

DIVIDE_FACTOR = "_shardwright_divide_factor"  # on a module, so that it outlasts the wrapping


def apply_divide_factors(root: nn.Module) -> None:
    """A module's factor holds for its own unit, as in FSDP2."""
    factors = {
        id(param): vars(module)[DIVIDE_FACTOR]
        for module in root.modules()
        if DIVIDE_FACTOR in vars(module)
        for param in own_parameters_of(module)
    }
    for wrapping in wrappings_of(root.parameters()) if factors else ():
        divisors = wrapping.reducer.divisors
        for index, param in enumerate([*wrapping.params, *wrapping.outsiders]):
            divisors[index] = factors.get(id(param), divisors[index])
