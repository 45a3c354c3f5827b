"""Makes a communicator for ranks of torch.distributed, which meet through its store. A rank uses
the store a few times, however many there are."""

import collections
import contextlib
import ctypes
import os
from ctypes import byref, c_void_p
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from shardwright._abi import (
    ANY_PEER,
    FIRST_BULK_CHANNEL,
    CommConfig,
    HostTransport,
    ReceiveOnFunction,
    SendOnFunction,
)
from shardwright._native import filled, sw
from shardwright.torch import _private
from shardwright.torch._ranks.devices import CPU
from shardwright.torch._ranks.memory import tensor_at

# A receive waits for as long as its peer has nothing to say. The engine has its own timeout.
_NEVER = timedelta(days=3650)
_meeting_counts: collections.Counter[tuple[int, ...]] = collections.Counter()
# The engine's threads may call these for as long as the process lives.
_transports: list[HostTransport] = []


class _Meeting:
    def __init__(self, ranks: tuple[int, ...]) -> None:
        self.rank, self.size = ranks.index(dist.get_rank()), len(ranks)
        _meeting_counts[ranks] += 1
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        prefix = f"shardwright/{restart}/{hash(ranks)}/{_meeting_counts[ranks]}"
        self.store = _private.PrefixStore(prefix, _private.default_store())

        # Which ranks share this host, and how many hosts there are.
        self.host_store = _private.PrefixStore(_host_name(dist.get_rank()), self.store)
        self.host_store.append("ranks", f"{self.rank} ")
        self.host_count = self.count("hosts", self.host_store.add("arrivals", 1) == 1)
        neighbours = sorted(map(int, self.host_store.get("ranks").split()))
        self.local_rank, self.local_size = neighbours.index(self.rank), len(neighbours)

    def count(self, topic: str, counts: bool) -> int:
        """The number of ranks that pass True. Collective."""
        self.store.add(f"{topic}/count", int(counts))
        if self.store.add(f"{topic}/arrivals", 1) == self.size:
            self.store.set(topic, str(self.store.add(f"{topic}/count", 0)))
        return int(self.store.get(topic))


def _host_name(rank: int) -> str:
    """The same for processes that can find each other in /proc."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    name = f"{boot} {os.readlink('/proc/self/ns/pid')} {os.environ.get('GROUP_RANK', '')}"
    run = os.environ.get("SHARDWRIGHT_TEST_HOST_SIZE")
    if run is None:
        return name
    if not run.isdecimal() or int(run) < 1:
        raise ValueError(f'SHARDWRIGHT_TEST_HOST_SIZE must be a count of ranks, not "{run}"')
    return f"{name} {rank // int(run)}"


def _open_shared_memory(meeting: _Meeting) -> int:
    """This host's, or -1 where it is out of reach."""
    if meeting.local_rank == 0:
        fd: int = filled(ctypes.c_int(), sw.shared_memory_create, meeting.local_size).value
        meeting.host_store.set("memory", f"/proc/{os.getpid()}/fd/{fd}")
        return fd
    try:
        return os.open(meeting.host_store.get("memory"), os.O_RDWR | os.O_CLOEXEC)
    except OSError:
        return -1


def _gloo_transport(meeting: _Meeting, shared_memory_fd: int) -> HostTransport:
    # Not registered with torch.distributed, so that they outlast destroy_process_group(). Each has
    # its own connections, so that short messages don't queue behind weights.
    control, bulk = (
        dist.ProcessGroupGloo(
            _private.PrefixStore(name, meeting.store), meeting.rank, meeting.size, _NEVER
        )
        for name in ["control", "bulk"]
    )

    def group_for(channel: int) -> Any:
        return bulk if channel >= FIRST_BULK_CHANNEL else control

    def send_on(_user: int, channel: int, peer: int, address: int, size_bytes: int) -> bool:
        with contextlib.suppress(RuntimeError):
            tensors = [tensor_at(address, size_bytes, torch.uint8, CPU, None)]
            group_for(channel).send(tensors, peer, channel).wait()
            return True
        return False

    def receive_on(_user: int, channel: int, peer: Any, address: int, size_bytes: int) -> bool:
        with contextlib.suppress(RuntimeError):
            tensors = [tensor_at(address, size_bytes, torch.uint8, CPU, None)]
            if peer[0] == ANY_PEER:
                work = group_for(channel).recv_anysource(tensors, channel)
                work.wait()
                peer[0] = _private.source_rank(work)
            else:
                group_for(channel).recv(tensors, peer[0], channel).wait()
            return True
        return False

    _transports.append(
        HostTransport(
            rank=meeting.rank,
            size=meeting.size,
            local_rank=meeting.local_rank,
            local_size=meeting.local_size,
            host_count=meeting.host_count,
            send_on=SendOnFunction(send_on),
            receive_on=ReceiveOnFunction(receive_on),
            shared_memory_fd=shared_memory_fd,
        )
    )
    return _transports[-1]


def connect(ranks: tuple[int, ...], config: CommConfig) -> c_void_p:
    """Collective over `ranks`, which become the communicator's 0, 1, 2..."""
    if len(ranks) == 1:
        alone = filled(ctypes.c_int(), sw.shared_memory_create, 1)
        return filled(c_void_p(), sw.comm_create_from_shared_memory, alone, 0, byref(config))
    meeting = _Meeting(ranks)
    fd = _open_shared_memory(meeting)
    if meeting.host_count == 1 and meeting.count("opened", fd >= 0) == meeting.size:
        return filled(
            c_void_p(), sw.comm_create_from_shared_memory, fd, meeting.rank, byref(config)
        )
    transport = _gloo_transport(meeting, fd)
    return filled(c_void_p(), sw.comm_create_from_host, byref(transport), byref(config))
