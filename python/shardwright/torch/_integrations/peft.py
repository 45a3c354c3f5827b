"""PEFT, which picks an adapter's weights from a state dict of the whole model."""

from typing import Any

from shardwright.torch._integrations.gathering import copying_weights
from shardwright.torch._integrations.patching import Library
from shardwright.torch._tensor.sharded import ShardedTensor, whole_of


def serve(library: Library) -> None:
    @library.around("get_peft_model_state_dict")
    def pick(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Copies only what it has picked, so that no rank needs room for the base model."""
        with copying_weights(is_wanted=False):
            state = original(*args, **kwargs)
        sharded = {key: each for key, each in state.items() if isinstance(each, ShardedTensor)}
        state.update({key: whole_of(each) for key, each in sharded.items()})
        return state
