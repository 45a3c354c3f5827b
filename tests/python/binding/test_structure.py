"""The binding's layers, and what it assumes of PyTorch and of the C library."""

import ast
import ctypes
import graphlib
import pickle
import re
import runpy
import subprocess

import pytest
import torch

from shardwright import _abi
from shardwright.torch import _private
from support.command import ROOT

PACKAGE = ROOT / "python/shardwright/torch"
# From the bottom. A layer may import itself and those before it.
LAYERS = [
    "_version",
    *("_private", "_refusal", "_ranks", "_engine", "_tensor", "_units", "_state", "_training"),
    *("_optim", "_checkpoint", "_wrappers", "_released_pickles", "_integrations"),
    *("__init__", "__main__"),
]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}
PYTHON_S_OWN = {"_replace", "_getframe", "_current_frames"}


def imports_in(tree):
    """Also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{each.name}" for each in node.names)


def modules_used_by(module):
    for name in imports_in(TREES[module]):
        if name == "shardwright.torch" or name.startswith("shardwright.torch."):
            inner = name.split(".")[2:]
            paths = [".".join(inner[:count]) for count in range(len(inner), 0, -1)]
            found = (each for path in paths for each in (path, f"{path}.__init__") if each in TREES)
            yield next(found, "__init__")


def test_imports_go_down_and_make_no_cycle():
    def height(module):
        return LAYERS.index(module.split(".")[0])

    graph = {module: set(modules_used_by(module)) for module in TREES}
    assert "_engine.model" in graph["_units.reducer"]
    assert [(a, b) for a in graph for b in graph[a] if height(b) > height(a)] == []
    graphlib.TopologicalSorter(graph).prepare()


def names_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name):
                yield node.id
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
                yield node.attr


def private_names_in(tree):
    names = [part for name in imports_in(tree) if name[:6] == "torch." for part in name.split(".")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            names.append(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.append(node.value)
    return {name for name in names if re.fullmatch(r"_(?!shardwright)[a-zA-Z]\w*", name)}


def test_one_module_has_all_private_names_of_pytorch():
    trees = {module: tree for module, tree in TREES.items() if module != "_private"}
    allowed = PYTHON_S_OWN.union(*map(names_defined_in, trees.values()))
    del trees["_released_pickles"]  # it names our own former modules
    for library in ("accelerate", "lightning", "peft", "transformers"):
        del trees[f"_integrations.{library}"]  # it has that library's
    found = {(module, name) for module in trees for name in private_names_in(trees[module])}
    # Dispatch sorts operators by name, and one that it doesn't know runs on whole tensors.
    operators = re.compile(r"_(foreach_|fused_|amp_|unsafe_view|to_copy|like$|repeat_$)")
    assert [each for each in found if each[1] not in allowed and not operators.match(each[1])] == []
    assert {"_C", "_parameters"} <= private_names_in(TREES["_private"]) - allowed


def test_an_older_pytorch_is_refused_at_import(monkeypatch):
    for version in ("2.8.0a0+git1234", "2.10.0", "3.0"):
        monkeypatch.setattr(torch, "__version__", version)
        oldest = "{}.{}".format(*runpy.run_path(str(PACKAGE / "_version.py"))["OLDEST"])
    assert f"torch=={oldest}.*" in (ROOT / "scripts/requirements-oldest.txt").read_text()
    assert f'"torch>={oldest}"' in (ROOT / "pyproject.toml").read_text()
    monkeypatch.setattr(torch, "__version__", "2.7.1+cpu")
    with pytest.raises(ImportError, match=rf"{oldest} or later, and this is 2\.7\.1"):
        runpy.run_path(str(PACKAGE / "_version.py"))


def test_swapped_memory_takes_its_owner_along():
    first, second = torch.arange(1000.0), torch.ones(1000)
    _private.swap_memory(first.untyped_storage(), second.untyped_storage())
    assert second.tolist() == list(range(1000))
    del second
    torch.zeros(1000)  # would be given memory that was freed by mistake
    assert first.tolist() == [1] * 1000


def test_this_pytorch_has_every_function():
    stand_ins = [k for k, v in vars(_private).items() if getattr(v, "__name__", "") == "missing"]
    assert stand_ins == []


@pytest.mark.parametrize(
    "use", [_private._find("torch._C:_gone"), _private.schema_of, _private.source_rank]
)
def test_a_missing_private_name_is_reported_with_the_version(use):
    with pytest.raises(NotImplementedError, match=f"_.*PyTorch {re.escape(torch.__version__)}"):
        use(object())


@pytest.mark.parametrize(
    "path",
    [
        *("_ddp.DistributedDataParallel", "_fsdp.FullyShardedDataParallel", "_scaler.GradScaler"),
        *("_forward.Scope", "_forward._enter", "_forward._leave", "_forward.call_as_forward"),
        *("_fully_shard._rebuild", "_fused.FusedAdam", "_fused.FusedLAMB"),
        *("_state_dict._gather_own_parameters", "_state_dict._copy_in_place_of_assigning"),
    ],
)
def test_a_name_in_a_released_pickle(path):
    module, name = path.split(".")
    assert callable(pickle.loads(f"cshardwright.torch.{module}\n{name}\n.".encode()))


STRUCTS = {
    "sw" + re.sub("([A-Z])", r"_\1", name).lower(): kind
    for name, kind in vars(_abi).items()
    if hasattr(kind, "_fields_") and not name.startswith("_")
}
VALUES = STRUCTS | {
    **dict.fromkeys(["int", "sw_status", "sw_pass"], ctypes.c_int),
    **{"bool": ctypes.c_bool, "unsigned": ctypes.c_uint, "double": ctypes.c_double},
    **{"int64_t": ctypes.c_int64, "size_t": ctypes.c_size_t},
}


def ctype_of(declaration):
    base, depth = re.search(r"(?:const )?(\w+)", declaration)[1], declaration.count("*")
    if base in VALUES:
        kind = VALUES[base]
    elif depth == 0:
        assert base == "void"
        return None
    else:
        kind, depth = ctypes.c_char_p if base == "char" else ctypes.c_void_p, depth - 1
    for _ in range(depth):
        kind = ctypes.POINTER(kind)
    return kind


def test_signatures_are_those_of_the_headers():
    text = "".join(path.read_text() for path in (ROOT / "include/shardwright").glob("*.h"))
    found = re.findall(r"^SW_API ([\w *]+?)sw_(\w+)\(([^;]*)\);", text, re.MULTILINE)
    declared = {name: (result, arguments) for result, name, arguments in found}
    for name, (result, arguments) in _abi.SIGNATURES.items():
        theirs, listed = declared[name]
        assert theirs == "sw_status " if result is _abi.CHECKED else result is ctype_of(theirs), (
            name
        )
        assert arguments == [ctype_of(each) for each in listed.split(",") if each != "void"], name


def test_every_call_has_a_signature():
    text = "".join(path.read_text() for path in PACKAGE.parent.rglob("*.py"))
    assert set(re.findall(r"\bsw\.(\w+)", text)) <= set(_abi.SIGNATURES)


def test_structs_are_laid_out_as_in_the_headers():
    lines = ["#include <stddef.h>", "#include <shardwright/shardwright.h>"]
    lines += ["#include <shardwright/embed.h>"]
    for name, kind in STRUCTS.items():
        for field, _ in kind._fields_:
            place = getattr(kind, field)
            lines.append(f'_Static_assert(offsetof({name}, {field}) == {place.offset}, "");')
            lines.append(f'_Static_assert(sizeof((({name} *)0)->{field}) == {place.size}, "");')
    command = ["cc", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
