"""On the CPU, lets a sharded model's gradients and activations take turns in memory.

Activations are largest when there are no gradients yet, but they lie in the C library's heap, which
keeps its pages, and the gradients in the engine's. So the engine gives its pages back before a
forward, and the heap gives back those that the first part of backward has freed.
"""

import ctypes
import mmap
from pathlib import Path

from shardwright._native import sw
from shardwright.torch._engine.model import Engine

# Below this, the page faults cost more than the memory is worth.
SMALLEST_MODEL_ELEMS = 16 << 20
# Later would free more than the gradients need, and the next forward pays for every page.
_TRIM_AT_SHARE = 0.2

_libc = ctypes.CDLL(None)


def _trim_heap() -> None:
    if not hasattr(_libc, "malloc_trim"):
        return
    _libc.malloc_trim(0)
    # As huge pages they come back for a tenth of the time. This is only a hint.
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if line.endswith(b"[heap]"):
            start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
            _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE)


class Paging:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._elem_count = sum(cut.total for cut in engine.cuts)
        is_sharded_on_cpu = engine.mesh.shard_count > 1 and engine.mesh.world.device.type == "cpu"
        self._is_worthwhile = is_sharded_on_cpu and self._elem_count >= SMALLEST_MODEL_ELEMS
        self.holds_gradient_pages = False
        self._elems_until_trim = 0.0

    def release_gradients(self) -> None:
        """Only between rounds, and when nothing refers to the gradients' memory."""
        sw.gradients_release(self._engine.model)
        self.holds_gradient_pages = False
        self._elems_until_trim = _TRIM_AT_SHARE * self._elem_count

    def note_contribution(self, elem_count: int) -> None:
        self.holds_gradient_pages = self._is_worthwhile
        if self._elems_until_trim > 0:
            self._elems_until_trim -= elem_count
            if self._elems_until_trim <= 0:
                _trim_heap()
