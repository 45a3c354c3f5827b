"""The state of a wrapper is that of the module inside it."""

import collections
from collections.abc import Mapping
from typing import Any

from shardwright.torch import _private
from shardwright.torch._units.names import Wrapper


def _passed_on(name: str) -> Any:
    def method(self: Wrapper, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.module, name)(*args, **kwargs)

    return method


class StateOfInner(Wrapper):
    # State that stayed on the wrapper would be neither saved nor checked.
    add_module = _passed_on("add_module")
    register_parameter = _passed_on("register_parameter")
    state_dict = _passed_on("state_dict")
    register_state_dict_pre_hook = _passed_on("register_state_dict_pre_hook")
    register_state_dict_post_hook = _passed_on("register_state_dict_post_hook")
    register_load_state_dict_pre_hook = _passed_on("register_load_state_dict_pre_hook")
    register_load_state_dict_post_hook = _passed_on("register_load_state_dict_post_hook")

    def _fqn_modifiers(self) -> dict[str, str]:
        """Tells torch.distributed.checkpoint that names leave out `.module`."""
        return {"": "module"}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Also takes the names that PyTorch's DDP saves, which start with "module."."""
        is_prefixed = all(key.startswith("module.") for key in state_dict)
        if is_prefixed and "module" not in _private.children_of(self.module):
            stripped = ((key.removeprefix("module."), value) for key, value in state_dict.items())
            state_dict = collections.OrderedDict(stripped)
        return self.module.load_state_dict(state_dict, strict, assign)

    def _load_from_state_dict(self, *arguments: Any, **_: Any) -> None:
        """For a wrapper inside the module that is loaded, which looks under `.module` next."""
        state, prefix = arguments[:2]
        moved = {key: state.pop(key) for key in list(state) if key.startswith(prefix)}
        state.update({f"{prefix}module.{key[len(prefix) :]}": v for key, v in moved.items()})
