"""The names under which parameters and buffers are stored, whatever wraps their modules."""

from torch import nn

from shardwright.torch import _private


class Wrapper(nn.Module):
    """Its names leave out `.module`."""

    module: nn.Module

    def _before_forward(self) -> None:
        """What can't be compiled. It is called early if the wrapper is."""


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside our wrappers and torch.compile's."""
    if isinstance(model, Wrapper):
        return unwrapped(model.module)
    compiled = _private.children_of(model).get(_private.COMPILED_CHILD)
    return model if compiled is None else unwrapped(compiled)


def stored_name(name: str) -> str:
    """A run may resume with torch.compile or checkpoint_wrapper turned on or off."""
    return ".".join(part for part in name.split(".") if part not in _private.WRAPPER_CHILDREN)
