"""The ranks that share a model: a communicator for each list of ranks and device, until exit."""

import atexit
import contextlib
import itertools
import multiprocessing.util
import os
import pickle
import sys
import warnings
import weakref
import zlib
from collections.abc import Callable, Generator, Iterator, MutableMapping
from ctypes import c_char, c_void_p
from typing import Any, Protocol

import torch
import torch.distributed as dist

from shardwright import _abi, _native
from shardwright._abi import Status
from shardwright._native import Error, sw
from shardwright.torch import _private
from shardwright.torch._ranks.bootstrap import connect
from shardwright.torch._ranks.gpu import gpu_for
from shardwright.torch._ranks.memory import address_of, bytes_of
from shardwright.torch._ranks.watchdog import Watchdog

_DEFAULT_TIMEOUT_S = 1800.0
_BROADCAST_CHUNK_BYTES = 4 << 20


def _catch_interruptions() -> Generator[bool, Any, None]:
    """Python runs signal handlers on entering a function, before any `try` of its own, and ctypes
    would swallow what they raise. A generator resumes inside its `try`."""
    while True:
        try:
            while True:
                yield bool(_native.interruptions)
        except GeneratorExit:
            raise
        except BaseException as interruption:
            _native.interruptions.append(interruption)


def _warn(_user: int, message: bytes) -> None:
    warnings.warn(f"shardwright: {message.decode()}", RuntimeWarning, stacklevel=1)


def _cause_of_exit() -> BaseException | None:
    """The failure that is ending this process, as far as an exit handler can tell."""
    pending = sys.exc_info()[1]  # a worker of multiprocessing cleans up in a `finally`
    if isinstance(pending, SystemExit):
        return (pending.__context__ or pending) if pending.code else None
    return pending or (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))


class Joining(Protocol):
    """What a rank must tell those that have run out of data, while a join() lasts."""

    leader: int

    def announce(self, describe: Callable[[], tuple[Any, ...]]) -> bool: ...

    def refuse(self, what: str) -> None: ...

    def counted_share(self) -> float: ...

    def share_round(self, reducer: Any) -> float: ...

    def share_call(self, call: Any, sharded: Any) -> Any: ...

    def share_step(self, optimizer: Any) -> None: ...


class Handle:
    """An object of the engine's, released when nothing refers to it or to its memory any more."""

    def __init__(
        self, world: "World", pointer: c_void_p, destroy: Callable[..., Any], *parents: "Handle"
    ) -> None:
        self._world, self._pointer = world, pointer
        # The collector may run on any thread, so the release itself is left for later.
        weakref.finalize(self, world.garbage.append, (destroy, pointer, parents)).atexit = False

    @property
    def _as_parameter_(self) -> c_void_p:
        self._world.follow_stream()
        return self._pointer


class World:
    def __init__(self, ranks: tuple[int, ...], device: torch.device) -> None:
        self.ranks, self.device = ranks, device
        self.gpu = gpu_for(device)
        self.size = len(ranks)
        self.rank = ranks.index(dist.get_rank()) if self.size > 1 else 0
        self.serials = itertools.count()  # name collective objects alike on all ranks
        self.averages: MutableMapping[int, Any] = weakref.WeakValueDictionary()
        self.device_meshes: dict[int, Any] = {}  # the newest for each number of shards
        self.join: Joining | None = None
        self.garbage: list[tuple[Callable[..., Any], c_void_p, tuple[Handle, ...]]] = []
        self.before_exit: list[Callable[[], None]] = []
        catcher = _catch_interruptions()
        next(catcher)
        self._config = _abi.CommConfig(
            timeout_s=_private.default_group_timeout_s(_DEFAULT_TIMEOUT_S),
            thread_count=torch.get_num_threads(),
            warn=_abi.WarnFunction(_warn),
            interrupted=_abi.InterruptedFunction(catcher.send),
            **(self.gpu.settings() if self.gpu else {}),
        )
        self._pointer = connect(ranks, self._config)
        self._watchdog = Watchdog(self._pointer, ranks) if self.size > 1 else None
        self._process = os.getpid()
        self._has_left = False
        atexit.register(self._leave)
        # A forked worker of multiprocessing ends without running atexit's functions.
        multiprocessing.util.Finalize(None, self._leave, exitpriority=-100)

    def follow_stream(self) -> None:
        """Every call of the engine does this, through its handle."""
        if self.gpu:
            self.gpu.follow_stream(self._pointer)

    @property
    def _as_parameter_(self) -> c_void_p:
        self.follow_stream()
        return self._pointer

    def _leave(self) -> None:
        """Keeps serving until all ranks are done, since one may yet read this rank's shards."""
        if self._has_left or self._process != os.getpid():
            return
        self._has_left = True
        failure = _cause_of_exit()
        if failure is not None:
            self.abort(failure)
        else:
            while self.before_exit:
                self.before_exit.pop()()
        # The communicator isn't destroyed: later exit handlers may still hold its tensors.
        with contextlib.suppress(Error):
            sw.comm_leave(self._pointer)
        if self._watchdog:
            self._watchdog.stop()

    def abort(self, cause: BaseException) -> None:
        """Ends the communicator, so that the other ranks fail with `cause` and don't wait."""
        sw.set_error(Status.PEER, f"{type(cause).__name__}: {cause}".encode(errors="replace"))
        sw.comm_abort(self._pointer, Status.PEER)

    def collect_garbage(self) -> None:
        self.follow_stream()
        while self.garbage:
            destroy, pointer, _parents = self.garbage.pop(0)
            destroy(pointer)
            del _parents

    @contextlib.contextmanager
    def agreeing(self) -> Iterator[None]:
        """An exception on one rank becomes one on all. Collective."""
        try:
            yield
        except Exception as error:
            message = f"on rank {self.ranks[self.rank]}, {type(error).__name__}: {error}"
            with contextlib.suppress(Error):
                sw.comm_agree(self, sw.set_error(Status.PEER, message.encode(errors="replace")))
            raise
        sw.comm_agree(self, Status.OK)

    def check_same(self, what: str, value: str) -> None:
        if self.size > 1:
            sw.comm_check_same(self, what.encode(), value.encode())

    def allgather(self, mine: torch.Tensor) -> torch.Tensor:
        """Every rank's tensor, stacked, on the CPU."""
        source = bytes_of(mine).cpu()
        everyone = torch.empty((self.size, *mine.shape), dtype=mine.dtype, device="cpu")
        sw.comm_allgather(self, address_of(source), len(source), address_of(everyone))
        return everyone

    def numbers(self, *mine: int) -> list[list[int]]:
        """Every rank's integers."""
        return self.allgather(torch.tensor(mine, dtype=torch.int64, device="cpu")).tolist()

    def broadcast(self, tensor: torch.Tensor, root: int = 0) -> None:
        if self.size == 1 or tensor.numel() == 0:
            return
        raw = bytes_of(tensor).cpu()
        for chunk in raw.split(_BROADCAST_CHUNK_BYTES):  # type: ignore[no-untyped-call]
            sw.comm_broadcast(self, address_of(chunk), len(chunk), root)
        if raw.data_ptr() != tensor.data_ptr():
            values = raw.view(tensor.dtype).view(tensor.shape)
            if not torch.equal(tensor.cpu(), values):  # an expanded constant can't be written to
                tensor.data.copy_(values)

    def broadcast_object(self, value: Any, root: int = 0) -> Any:
        if self.size == 1:
            return value
        message = bytearray(pickle.dumps(value) if self.rank == root else b"")
        size_bytes = self.numbers(len(message))[root][0]
        message = message or bytearray(size_bytes)
        self.broadcast(torch.frombuffer(message, dtype=torch.uint8), root)
        return value if self.rank == root else pickle.loads(message)

    def equalize(self, tensor: torch.Tensor) -> None:
        """Gives all ranks rank 0's values, and moves them only if some rank's differ."""
        if self.size == 1 or tensor.numel() == 0:
            return
        raw = bytes_of(tensor).cpu()
        checksums = self.numbers(zlib.crc32((c_char * len(raw)).from_address(raw.data_ptr())))
        if any(checksum != checksums[0] for checksum in checksums):
            self.broadcast(tensor)


_worlds: dict[tuple[int, tuple[int, ...], Any, torch.device], World] = {}


def world_of(ranks: tuple[int, ...], device: torch.device) -> World:
    """Collective over `ranks` the first time."""
    key = (os.getpid(), ranks, dist.get_rank() if len(ranks) > 1 else None, device)
    if key not in _worlds:
        _worlds[key] = World(ranks, device)
    return _worlds[key]


def local_world(device: torch.device) -> World:
    """This rank alone."""
    return world_of((dist.get_rank() if dist.is_initialized() else 0,), device)
