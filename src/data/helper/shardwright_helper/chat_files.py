"""Finds a model's chat templates and special tokens, where transformers looks for them."""

import json
from pathlib import Path
from typing import Any

from .chat_records import ChatError

SOURCE_LIMIT_BYTES = 1 << 20

# What transformers' tokenizer classes have where their files name none.
_GPT2 = dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>")
_QWEN = dict.fromkeys(["pad_token", "eos_token", "unk_token"], "<|endoftext|>")
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_GEMMA = {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>"}
_DEFAULT_TOKENS = {"gpt2": _GPT2, "qwen": _QWEN, "llama": _LLAMA, "gemma": _GEMMA}


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise ChatError(f"cannot read {path}: {error}") from None


def _read_object(folder: Path | None, name: str) -> dict[str, Any]:
    if folder is None or not (folder / name).exists():
        return {}
    try:
        value = json.loads(_read(folder / name).removeprefix("\ufeff"))
    except ValueError as error:
        raise ChatError(f"{folder / name} is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {}


def read_special_tokens(folder: Path | None) -> dict[str, str]:
    config = _read_object(folder, "tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        config.update(_read_object(folder, "special_tokens_map.json"))
    kind = config.get("tokenizer_class") or _read_object(folder, "config.json").get("model_type")
    defaults = (v for name, v in _DEFAULT_TOKENS.items() if str(kind).lower().startswith(name))
    named: dict[str, Any] = dict(next(defaults, {}))
    named.update({name: value for name, value in config.items() if name.endswith("_token")})
    if isinstance(config.get("extra_special_tokens"), dict):
        named.update(config["extra_special_tokens"])
    spelled = {name: v.get("content") if isinstance(v, dict) else v for name, v in named.items()}
    return {name: token for name, token in spelled.items() if isinstance(token, str)}


def _listed_sources(folder: Path, file: str) -> dict[str, tuple[str, str]]:
    listed = _read_object(folder, file).get("chat_template") or {}
    if isinstance(listed, str):
        listed = {"default": listed}
    elif isinstance(listed, list) and all(isinstance(item, dict) for item in listed):
        listed = {str(item.get("name")): item.get("template") for item in listed}
    if not isinstance(listed, dict) or not all(isinstance(v, str) for v in listed.values()):
        raise ChatError(f'"chat_template" in {folder / file} is no template, or list of them')
    return {name: (source, file) for name, source in listed.items()}


def _model_sources(folder: Path) -> dict[str, tuple[str, str]]:
    paths = {"default": folder / "chat_template.jinja"}
    paths.update({path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")})
    return (
        {name: (_read(path), path.name) for name, path in paths.items() if path.exists()}
        or _listed_sources(folder, "tokenizer_config.json")
        or _listed_sources(folder, "chat_template.json")
    )


def read_source(folder: Path | None, path: Path | None, has_tools: bool) -> tuple[str, str]:
    """Returns the template, and the name of its file."""
    if path:
        sources = {"default": (_read(path), str(path))}
    else:
        sources = _model_sources(folder) if folder else {}
    name = "tool_use" if has_tools and "tool_use" in sources else "default"
    if name not in sources:
        lack = 'no chat template called "default"' if sources else "no chat template"
        raise ChatError(
            f"the model has {lack}; use its instruction-tuned version, or give a Jinja file "
            "with --chat-template"
        )
    source, origin = sources[name]
    if len(source.encode(errors="replace")) > SOURCE_LIMIT_BYTES:
        raise ChatError(
            f"the chat template ({origin}) is longer than the limit of {SOURCE_LIMIT_BYTES} bytes"
        )
    return source, origin
