"""The error for what the binding leaves out on purpose."""

from typing import NoReturn


def refuse(what: str, why: str) -> NoReturn:
    raise NotImplementedError(f"shardwright doesn't support {what}: {why}")
