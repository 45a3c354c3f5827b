"""The names under which parameters and buffers are stored."""

# What torch.compile and checkpoint_wrapper add: a run may resume with either turned on or off.
_WRAPPER_PARTS = ("_orig_mod", "_checkpoint_wrapped_module")


def stored_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPER_PARTS)
