"""Makes a communicator for ranks of torch.distributed, which meet through its store."""

import collections
import ctypes
import json
import os
from ctypes import byref, c_void_p
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from shardwright._native import CommConfig, HostTransport, MoveFunction, filled, sw
from shardwright.torch._devices import CPU
from shardwright.torch._memory import tensor_at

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
        self.store = PrefixStore(prefix, dist.distributed_c10d._get_default_store())

    def share(self, topic: str, value: Any) -> list[Any]:
        self.store.set(f"{topic}/{self.rank}", json.dumps(value))
        return [json.loads(self.store.get(f"{topic}/{rank}")) for rank in range(self.size)]


def _host_name() -> str:
    """The same for processes that can find each other in /proc."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.environ.get('GROUP_RANK', '')}"


def _open_shared_memory(meeting: _Meeting) -> int | None:
    fd = None
    if meeting.rank == 0:
        fd = filled(ctypes.c_int(), sw.shared_memory_create, meeting.size).value
    path = meeting.share("memory", f"/proc/{os.getpid()}/fd/{fd}")[0]
    if fd is None and os.access(path, os.R_OK | os.W_OK):
        fd = os.open(path, os.O_RDWR | os.O_CLOEXEC)
    if all(meeting.share("opened", fd is not None)):
        return fd
    if fd is not None:
        os.close(fd)
    return None


def _gloo_transport(meeting: _Meeting, hosts: list[str]) -> HostTransport:
    # Not registered with torch.distributed, so that it outlasts destroy_process_group().
    group: Any = dist.ProcessGroupGloo(meeting.store, meeting.rank, meeting.size, _NEVER)

    def mover(start: Any) -> Any:
        def move(_user: int, peer: int, address: int, size_bytes: int) -> bool:
            try:
                start([tensor_at(address, size_bytes, torch.uint8, CPU, None)], peer, 0).wait()
            except RuntimeError:
                return False
            return True

        return MoveFunction(move)

    here = hosts[meeting.rank]
    _transports.append(
        HostTransport(
            rank=meeting.rank,
            size=meeting.size,
            local_rank=hosts[: meeting.rank].count(here),
            local_size=hosts.count(here),
            host_count=len(set(hosts)),
            send=mover(group.send),
            receive=mover(group.recv),
        )
    )
    return _transports[-1]


def connect(ranks: tuple[int, ...], config: CommConfig) -> c_void_p:
    """Collective over `ranks`, which become the communicator's 0, 1, 2..."""
    if len(ranks) == 1:
        fd = filled(ctypes.c_int(), sw.shared_memory_create, 1)
        return filled(c_void_p(), sw.comm_create_from_shared_memory, fd, 0, byref(config))
    meeting = _Meeting(ranks)
    hosts = meeting.share("host", _host_name())
    shared = _open_shared_memory(meeting) if len(set(hosts)) == 1 else None
    if shared is None:
        transport = _gloo_transport(meeting, hosts)
        return filled(c_void_p(), sw.comm_create_from_host, byref(transport), byref(config))
    return filled(
        c_void_p(), sw.comm_create_from_shared_memory, shared, meeting.rank, byref(config)
    )
