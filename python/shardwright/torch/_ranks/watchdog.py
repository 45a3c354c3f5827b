"""Tells the engine when the script sits in a collective of torch.distributed.

A rank that waits for this one then gets an error in place of a timeout. Asynchronous collectives
aren't seen, so no result may depend on this.
"""

import sys
import threading
from ctypes import c_void_p
from types import FrameType

import torch.distributed as dist

from shardwright._native import sw

_INTERVAL_S = 0.25
_COLLECTIVES = {
    *("barrier", "monitored_barrier", "all_reduce", "all_reduce_coalesced"),
    *("all_gather", "all_gather_into_tensor", "all_gather_single", "all_to_all"),
    *("all_to_all_single", "reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single"),
    *("gather", "reduce", "scatter", "broadcast"),
}


def _waits_for_all(frame: FrameType, ranks: tuple[int, ...]) -> bool:
    if frame.f_globals is not vars(dist.distributed_c10d):
        return False
    if frame.f_code.co_name not in _COLLECTIVES:
        return False
    group = frame.f_locals.get("group") or dist.group.WORLD
    try:
        return set(ranks) <= set(dist.get_process_group_ranks(group))
    except (KeyError, ValueError, RuntimeError):  # the group has just been destroyed
        return False


class Watchdog:
    def __init__(self, comm: c_void_p, ranks: tuple[int, ...]) -> None:
        self._comm, self._ranks = comm, ranks
        self._watched = threading.get_ident()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="shardwright-watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        noted = None
        while not self._stopping.wait(_INTERVAL_S):
            frame = sys._current_frames().get(self._watched)
            if frame is not None and not _waits_for_all(frame, self._ranks):
                frame = None
            if frame is not noted:
                name = frame and f"torch.distributed.{frame.f_code.co_name}".encode()
                sw.comm_note_outside_wait(self._comm, name)
                noted = frame
