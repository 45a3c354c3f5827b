"""What kind of thing a PyTorch operation is, and one call of it."""

import enum
from collections.abc import Callable
from typing import Any

import torch

from shardwright.torch import _private
from shardwright.torch._tensor.linked import tensors_in
from shardwright.torch._tensor.sharded import ShardedTensor


class Kind(enum.Enum):
    VIEW = enum.auto()
    ELEMENTWISE = enum.auto()  # also over lists of tensors
    SHAPED_LIKE = enum.auto()  # takes no values from its tensor
    COMPOSITE = enum.auto()  # reaches us whole only under inference mode
    RESHAPING_IN_PLACE = enum.auto()
    COMMUNICATING = enum.auto()
    OTHER = enum.auto()


_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_UNMARKED_ELEMENTWISE = {
    *("clone", "copy_", "_to_copy", "zero_", "fill_", "fill", "where", "masked_fill_"),
    *("floor_divide", "floor_divide_", "_amp_foreach_non_finite_check_and_unscale_"),
}
_NOT_ELEMENTWISE = {
    *("equal", "allclose", "isin"),
    *("_foreach_norm", "_foreach_max", "_foreach_powsum", "_foreach_mm"),
}
_FUSED_OPTIMIZERS = {"_fused_sgd_", "_fused_adam_", "_fused_adamw_", "_fused_adagrad_"}


def _is_pointwise(func: Any, name: str) -> bool:
    if torch.Tag.pointwise in func.tags:
        return True
    # Tags are missing from some in-place and out= variants.
    overloads = getattr(torch.ops.aten, name.removesuffix("_"), None)
    overload = _private.overload_name(func).removesuffix("out").removesuffix("_") or "default"
    return torch.Tag.pointwise in getattr(getattr(overloads, overload, None), "tags", ())


def _kind_of(func: Any, name: str) -> Kind:
    if func.namespace == "c10d":
        return Kind.COMMUNICATING
    if _private.can_decompose(func):
        return Kind.COMPOSITE
    if func.namespace != "aten" or name in _NOT_ELEMENTWISE:
        return Kind.OTHER
    if torch.Tag.inplace_view in func.tags:
        return Kind.RESHAPING_IN_PLACE
    if func.is_view or name in _UNMARKED_VIEWS:
        return Kind.VIEW
    if name.endswith("_like") or name.startswith("new_"):
        return Kind.SHAPED_LIKE
    if torch.Tag.nondeterministic_seeded in func.tags:
        return Kind.OTHER
    is_listed = name in _UNMARKED_ELEMENTWISE | _FUSED_OPTIMIZERS or name.startswith("_foreach_")
    return Kind.ELEMENTWISE if is_listed or _is_pointwise(func, name) else Kind.OTHER


class Operation:
    def __init__(self, func: Any) -> None:
        self.func = func
        self.name: str = _private.operation_name(func)
        self.kind = _kind_of(func, self.name)
        self.is_random = torch.Tag.nondeterministic_seeded in func.tags
        schema = _private.schema_of(func)
        arguments, self.has_result = schema.arguments, bool(schema.returns)
        self.argument_names = [argument.name for argument in arguments]
        # Collectives don't mark what they write to, which is their first argument.
        self.written = [
            argument.name
            for position, argument in enumerate(arguments)
            if (argument.alias_info is not None and argument.alias_info.is_write)
            or (self.kind is Kind.COMMUNICATING and position == 0 and self.name.endswith("_"))
        ]


def replace_sharded(value: Any, replace: Callable[[ShardedTensor], Any]) -> Any:
    kind = type(value)
    if kind is ShardedTensor:
        return replace(value)
    if kind is list or kind is tuple:
        return kind([replace_sharded(item, replace) for item in value])
    if kind is dict:
        return {key: replace_sharded(item, replace) for key, item in value.items()}
    return value


class Call:
    """An operation with its arguments."""

    __slots__ = ("args", "kwargs", "operation")

    def __init__(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> None:
        self.operation, self.args, self.kwargs = operation, args, kwargs

    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    def argument(self, name: str, default: Any = None) -> Any:
        names = self.operation.argument_names
        if name in names[: len(self.args)]:
            return self.args[names.index(name)]
        return self.kwargs.get(name, default)

    def written(self) -> list[torch.Tensor]:
        return list(tensors_in(self.argument(name) for name in self.operation.written))

    def run_on(self, values: list[Any]) -> Any:
        """Runs it with `values` in place of values()."""
        count = len(self.args)
        kwargs = dict(zip(self.kwargs, values[count:], strict=True))
        return self.operation.func(*values[:count], **kwargs)

    def run_with(self, replace: Callable[[ShardedTensor], Any]) -> Any:
        args = replace_sharded(self.args, replace)
        kwargs = replace_sharded(self.kwargs, replace) if self.kwargs else self.kwargs
        return self.operation.func(*args, **kwargs)
