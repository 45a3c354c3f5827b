"""Data-parallel and fully sharded training. The PyTorch binding is `shardwright.torch`."""

from shardwright._native import Error, version

__all__ = ["Error", "version"]
