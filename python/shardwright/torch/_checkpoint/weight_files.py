"""A pretrained model's safetensors files, read a few megabytes at a time."""

import json
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


def _opened(path: Path) -> Any:
    import safetensors  # only this function of the binding needs it

    try:
        return safetensors.safe_open(path, "pt")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None


class Stored(NamedTuple):
    name: str
    path: Path
    shape: tuple[int, ...]
    kind: str  # such as "BF16"

    def read(self, start: int, stop: int) -> torch.Tensor:
        """Flat elements. They lie in a mapping of the file, which ends with the tensor."""
        with _opened(self.path) as file:
            return file.get_tensor(self.name).view(-1)[start:stop]  # type: ignore[no-any-return]


def _downloaded(name: str) -> Path:
    repository, _, revision = name.partition("@")
    if repository.count("/") > 1 or name.startswith(("/", ".", "~")):
        raise FileNotFoundError(f"there is no folder {name}")
    import huggingface_hub

    wanted = ["model*.safetensors", _INDEX]
    try:
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=wanted
        )
    except (OSError, ValueError) as error:
        message = f"{name} is no folder, and can't be had from the hub: {error}"
        raise FileNotFoundError(message) from error
    return Path(folder)


def _files_in(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    if (place / "adapter_config.json").exists():
        warnings.warn(f"the adapter in {place} is not loaded; use PEFT for that", stacklevel=4)
    if (place / _SINGLE).exists():
        return [place / _SINGLE]
    if (place / _INDEX).exists():
        try:
            names = set(json.loads((place / _INDEX).read_bytes())["weight_map"].values())
            return [place / name for name in sorted(names)]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"{place / _INDEX} is not an index of weights") from None
    found = sorted(set(place.glob("*.safetensors")) - {place / "adapter_model.safetensors"})
    if not found:
        raise FileNotFoundError(
            f"{place} has no weights in safetensors files; save_pretrained() writes them"
        )
    return found


def stored_tensors(name_or_folder: str | os.PathLike[str]) -> list[Stored]:
    place = Path(name_or_folder).expanduser()
    found: dict[str, Stored] = {}
    for path in _files_in(place if place.exists() else _downloaded(os.fspath(name_or_folder))):
        with _opened(path) as file:
            for name in file.keys():  # noqa: SIM118
                if name in found:
                    raise ValueError(f"{name} is both in {found[name].path} and in {path}")
                header = file.get_slice(name)
                found[name] = Stored(name, path, tuple(header.get_shape()), header.get_dtype())
    return list(found.values())
