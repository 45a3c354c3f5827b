"""Finds libshardwright, and calls it through ctypes."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from shardwright._abi import CHECKED, SIGNATURES, Status


class Error(RuntimeError):
    """A failure of the engine. `status` is its sw_status."""

    def __init__(self, message: str, status: int = Status.STATE) -> None:
        super().__init__(message)
        self.status = status


def find_file(folder: str, name: str) -> Path:
    """A file of the installed package, or in a checkout, of its build."""
    package = Path(__file__).resolve().parent
    build = Path(os.environ.get("SHARDWRIGHT_BUILD", package.parents[1] / "build"))
    for path in (package / folder / name, build / name):
        if path.exists():
            return path
    raise ImportError(
        f"{name} is neither in {package / folder} nor in {build}: install the package with pip, "
        "or run make in the checkout"
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(find_file("lib", "libshardwright.so")))


# What a signal handler raised while the engine waited, to be raised again once it has returned.
interruptions: list[BaseException] = []


def _check(status: int, _function: object, _arguments: object) -> Any:
    if interruptions:
        raise interruptions.pop()
    if status != Status.OK:
        raise Error(sw.last_error().decode(errors="replace"), status)


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Functions:
    """Those in SIGNATURES. A call that fails raises Error."""

    _decorator: Decorator | None = None

    def decorate(self, decorator: Decorator | None) -> None:
        """For all calls from now on."""
        if self._decorator is not decorator:
            vars(self).clear()
            self._decorator = decorator

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in SIGNATURES:
            raise AttributeError(f"sw_{name} is not in SIGNATURES")
        function: Any = _library()["sw_" + name]
        result, function.argtypes = SIGNATURES[name]
        if result is CHECKED:
            function.errcheck = _check
        else:
            function.restype = result
        if self._decorator:
            function = self._decorator(function)
        setattr(self, name, function)
        return cast(Callable[..., Any], function)


_functions = sw = _Functions()
decorate_calls = _functions.decorate


_Result = TypeVar("_Result")


def filled(result: _Result, function: Callable[..., Any], *arguments: Any) -> _Result:
    """Calls a function whose last argument points at its result."""
    function(*arguments, ctypes.byref(result))  # type: ignore[arg-type]
    return result


def version() -> str:
    """The release of the engine."""
    return str(sw.version().decode())
