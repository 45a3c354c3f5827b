"""Changes a library once the script has imported it, and never imports one itself."""

import contextlib
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Replacement = Callable[..., Any]


class ChangedLibraryError(NotImplementedError):
    def __init__(self, package: str, lacking: str) -> None:
        version = getattr(sys.modules.get(package), "__version__", "of unknown version")
        super().__init__(
            f"shardwright needs {lacking}, which {package} {version} doesn't have; upgrade "
            f"shardwright, or install a {package} that it supports"
        )


class Library:
    """Names are looked up from one of the library's modules."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self.package = module, module.__name__.partition(".")[0]

    def get(self, owner: Any, path: str) -> Any:
        for name in path.split("."):
            if not hasattr(owner, name):
                label = getattr(owner, "__name__", type(owner).__name__)
                raise ChangedLibraryError(self.package, f"{label}.{name}")
            owner = getattr(owner, name)
        return owner

    def around(self, path: str, *parameters: str) -> Callable[[_Replacement], Any]:
        """Decorates a replacement, which gets the original first. That must have `parameters`."""
        parent, _, name = path.rpartition(".")
        owner = self.get(self.module, parent) if parent else self.module
        original = self.get(owner, name)
        for parameter in set(parameters) - set(inspect.signature(original).parameters):
            raise ChangedLibraryError(self.package, f"{path}({parameter}=)")

        def install(replacement: _Replacement) -> None:
            @functools.wraps(original, updated=())
            def patched(*args: Any, **kwargs: Any) -> Any:
                return replacement(original, *args, **kwargs)

            if isinstance(owner, type):
                setattr(owner, name, patched)
            else:
                rebind({id(original): patched}, modules_of(self.package))

        return install


def arguments_of(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """Those that were given, all by name. A decorator may take names that the signature lacks."""
    return dict(**inspect.signature(function).bind_partial(*args).arguments, **kwargs)


@contextlib.contextmanager
def shadowing(owner: object, **values: Any) -> Iterator[None]:
    """Gives one object other attributes for a while."""
    own = vars(owner)
    earlier = {name: own.pop(name) for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            del own[name]
        own.update(earlier)


def modules_of(package: str) -> list[ModuleType]:
    return [each for name, each in list(sys.modules.items()) if name.partition(".")[0] == package]


def rebind(replacements: dict[int, Any], modules: Iterable[Any]) -> None:
    """Replaces global names by the id of their values, under whatever name they were imported."""
    for module in modules:
        if issubclass(type(module), ModuleType):  # isinstance() would wake a lazy one
            names = object.__getattribute__(module, "__dict__")
            found = [(key, id(value)) for key, value in list(names.items())]
            names.update({key: replacements[old] for key, old in found if old in replacements})


class _NotifyingLoader:
    def __init__(self, loader: Any, notify: Callable[[ModuleType], None]) -> None:
        self._loader, self._notify = loader, notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._notify(module)


class _Finder:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.callbacks or name in self._asking or target is not None:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader, self._notify)  # type: ignore[assignment]
        return spec

    def _notify(self, module: ModuleType) -> None:
        for callback in self.callbacks[module.__name__]:
            callback(module)


_finder = _Finder()


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
        return
    _finder.callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
