"""The Python package's public names, with its classes' bases and its functions' arguments."""

import importlib
import inspect
import json
import sys
from inspect import Parameter

from recording import python_environment, run, write

MODULES = ["shardwright", "shardwright.torch"]
SPECIAL_METHODS = {"__init__", "__call__", "__getitem__", "__len__"}
# The package's modules call these on each other, and no page of the docs has them.
INTERNAL = {"bind", "of", "script_attributes"}
BY_POSITION = {"POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"}
VARIADIC = {"VAR_POSITIONAL", "VAR_KEYWORD"}


def _is_ours(value):
    return value.__module__.split(".")[0] == "shardwright"


def _arguments(function):
    """Each is a name, a kind and a default, which is None for an argument that has none."""
    return [
        [each.name, each.kind.name, None if each.default is Parameter.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def describe(value):
    if inspect.isclass(value):
        return {"bases": [base.__name__ for base in value.__mro__[1:] if not _is_ours(base)]}
    return {"arguments": _arguments(value)} if inspect.isfunction(value) else {}


def _members(cls):
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)} - INTERNAL
    return sorted(name for name in names if name in SPECIAL_METHODS or not name.startswith("_"))


def _public_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            yield path, describe(value) if _is_ours(value) else {}  # PyTorch's go by its version
            for member in _members(value) if inspect.isclass(value) else ():
                yield f"{path}.{member}", describe(getattr(value, member))


def _argument_changes(released, today):
    kinds = {kind for _, kind, _ in released if kind in VARIADIC}
    named = [each for each in released if each[1] not in VARIADIC]
    if kinds == VARIADIC and [name for name, _, _ in named] in ([], ["self"]):
        return  # it stood for a call of PyTorch's, and may come to spell that out
    yield from (f"takes no {kind}" for kind in kinds - {kind for _, kind, _ in today})
    found = {name: (place, kind, default) for place, (name, kind, default) in enumerate(today)}
    for place, (name, kind, default) in enumerate(named):
        if name not in found:
            yield f"has no argument {name}"
            continue
        place_today, kind_today, default_today = found.pop(name)
        if kind_today not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"takes {name} as {kind_today}"
        if kind in BY_POSITION and place_today != place:
            yield f"has moved {name}"
        if default not in (None, default_today):
            yield f"has {name}={default_today}, which was {default}"
    for name, (_, kind, default) in found.items():
        if kind not in VARIADIC and default is None:
            yield f"needs the new argument {name}"


def changes(released, value):
    """What would break a program that uses `value` as it was described."""
    today = describe(value)
    for base in released.get("bases", ()):
        if base not in today.get("bases", ()):
            yield f"is no {base}"
    if "arguments" in released and callable(value):
        yield from _argument_changes(released["arguments"], _arguments(value))
    elif "arguments" in released:
        yield "can't be called"


def record(tree, release):
    listing = run(sys.executable, "-m", __name__, env=python_environment(tree)).stdout
    write(release / "python.json", json.loads(listing))


if __name__ == "__main__":
    print(json.dumps(dict(_public_names())))
