"""From PyTorch's process groups and device meshes to the engine's replicate-by-shard mesh."""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from shardwright.torch import _private
from shardwright.torch._ranks.devices import CPU
from shardwright.torch._ranks.launcher import ranks_per_host, start_process_group
from shardwright.torch._ranks.world import World, local_world, world_of


@dataclasses.dataclass(frozen=True)
class Mesh:
    """The world's ranks in rows of `shard_count`. A row holds one copy of the model."""

    world: World
    shard_count: int
    offloads: bool = False  # shards are in pinned host memory, which the GPU's kernels reach

    def offloading(self, is_asked_for: bool) -> "Mesh":
        return dataclasses.replace(self, offloads=is_asked_for and self.world.gpu is not None)

    def place(self, local: torch.Tensor) -> torch.Tensor:
        """A flat tensor that is to last, or its copy in the memory where shards are kept."""
        return self.world.gpu.offloaded(local) if self.offloads and self.world.gpu else local

    @property
    def replicate_count(self) -> int:
        return self.world.size // self.shard_count

    @property
    def shard_index(self) -> int:
        return self.world.rank % self.shard_count


def _described_by(device_mesh: Any, mesh: Mesh) -> Mesh:
    if device_mesh is not None:
        mesh.world.device_meshes[mesh.shard_count] = device_mesh
    return mesh


def device_mesh_of(mesh: Mesh) -> Any:
    """The script's own, or else one that is made without a collective call. That has a process
    group only if it is one row of all ranks."""
    world = mesh.world
    if not dist.is_initialized():
        raise AttributeError("a tensor has a device_mesh only once there is a process group")
    if mesh.shard_count not in world.device_meshes:
        is_flat = mesh.shard_count in (1, world.size)
        if is_flat and list(world.ranks) == list(range(dist.get_world_size())):
            made = DeviceMesh.from_group(dist.group.WORLD, world.device.type)  # type: ignore[arg-type]
        else:
            ranks = torch.tensor(world.ranks, device="cpu")
            rows = ranks if is_flat else ranks.view(-1, mesh.shard_count)
            made = _private.mesh_without_groups(world.device.type, rows)
        world.device_meshes[mesh.shard_count] = made
    return world.device_meshes[mesh.shard_count]


def _world_of_group(group: Any, device: torch.device) -> World:
    start_process_group()
    if not dist.is_initialized():
        return local_world(device)
    return world_of(tuple(dist.get_process_group_ranks(group or dist.group.WORLD)), device)


def flat_mesh(group: Any, device_mesh: Any, device: torch.device, *, is_sharded: bool) -> Mesh:
    """All ranks are shards, or all are replicas."""
    if group is not None and device_mesh is not None:
        raise ValueError("pass process_group or device_mesh, not both")
    if isinstance(group, tuple):
        raise ValueError("a pair of process groups needs a hybrid sharding strategy")
    if device_mesh is not None and device_mesh.ndim != 1:
        raise ValueError(f"this strategy takes a mesh of 1 dimension, not of {device_mesh.ndim}")
    if device_mesh is None:
        world = _world_of_group(group, device)
    else:
        world = world_of(tuple(device_mesh.mesh.tolist()), device)
    return _described_by(device_mesh, Mesh(world, world.size if is_sharded else 1))


def _mesh_of_groups(shard_group: Any, replicate_group: Any, device: torch.device) -> Mesh:
    column = _world_of_group(replicate_group, CPU)
    row = dist.get_process_group_ranks(shard_group)
    ranks = tuple(rank for other_row in column.numbers(*row) for rank in other_row)
    if len(set(ranks)) != len(ranks):
        raise ValueError(f"the shard groups of ranks {column.ranks} overlap")
    return Mesh(world_of(ranks, device), len(row))


def hybrid_mesh(groups: Any, device_mesh: Any, device: torch.device) -> Mesh:
    """With neither argument, a host is one replica."""
    if groups is not None and device_mesh is not None:
        raise ValueError("pass process_group or device_mesh, not both")
    if device_mesh is not None:
        if device_mesh.ndim != 2:
            raise ValueError(
                f"hybrid sharding takes a mesh of (replicate, shard), not of {device_mesh.ndim} "
                "dimensions"
            )
        world = world_of(tuple(device_mesh.mesh.flatten().tolist()), device)
        return _described_by(device_mesh, Mesh(world, device_mesh.size(1)))
    if groups is not None:
        if not isinstance(groups, tuple) or len(groups) != 2:
            raise ValueError("hybrid sharding takes a pair: (shard group, replicate group)")
        return _mesh_of_groups(groups[0], groups[1], device)
    world = _world_of_group(None, device)
    shard_count = ranks_per_host() or world.size
    world.check_same("the number of ranks on a host", str(shard_count))
    return Mesh(world, shard_count)
