"""libshardwright through ctypes. The names are those of include/shardwright/, without `sw_`."""

import ctypes
import enum
import functools
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_void_p
from ctypes import c_int64 as int64
from ctypes import c_size_t as size_t
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

MAX_DIMS = 8


class Status(enum.IntEnum):
    OK = 0
    ARGUMENT = 1
    MEMORY = 2
    MISMATCH = 3
    PEER = 4
    TIMEOUT = 5
    STATE = 6
    INPUT = 7
    SYSTEM = 8
    UNSUPPORTED = 9
    INTERRUPTED = 10
    NUMERIC = 11


class Error(RuntimeError):
    """A failure of the engine. `status` is its sw_status."""

    def __init__(self, message: str, status: int = Status.STATE) -> None:
        super().__init__(message)
        self.status = status


class Strategy(enum.IntEnum):
    DDP = 0
    ZERO2 = 2
    HSDP = 4


class Algorithm(enum.IntEnum):
    ADAMW = 1
    LAMB = 2


FORWARD, BACKWARD = 0, 1
AVERAGE_UNCOUNTED = 2
DEVICE_CUDA = 1
ANY_PEER = -1
FIRST_BULK_CHANNEL = 3

WarnFunction = CFUNCTYPE(None, c_void_p, c_char_p)
InterruptedFunction = CFUNCTYPE(c_bool, c_void_p)
AllocateFunction = CFUNCTYPE(c_void_p, c_void_p, size_t, c_void_p)
ReleaseFunction = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)
SendOnFunction = CFUNCTYPE(c_bool, c_void_p, c_int, c_int, c_void_p, size_t)
ReceiveOnFunction = CFUNCTYPE(c_bool, c_void_p, c_int, POINTER(c_int), c_void_p, size_t)


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _Sized(Structure):
    _fields_: ClassVar[Any] = [("struct_size", size_t)]

    def __init__(self, **values: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **values)


class CommConfig(_Sized):
    _fields_ = [
        ("timeout_s", c_double),
        ("thread_count", c_int),
        ("disable_mapping", c_bool),
        ("warn", WarnFunction),
        ("interrupted", InterruptedFunction),
        ("user", c_void_p),
        *_fields(c_int, "device device_index"),
        ("allocate", AllocateFunction),
        ("release", ReleaseFunction),
    ]


class HostTransport(_Sized):
    _fields_ = [
        *_fields(c_int, "rank size local_rank local_size host_count"),
        *_fields(c_void_p, "send receive user"),
        ("send_on", SendOnFunction),
        ("receive_on", ReceiveOnFunction),
        ("shared_memory_fd", c_int),
    ]


class ModelConfig(_Sized):
    _fields_ = [
        *_fields(c_int, "strategy replicate_count shard_count reduce compute_dtype"),
        ("microbatches_per_step", c_int),
        *_fields(c_void_p, "init init_user"),
        ("sum_group", c_int),
        ("deals_microbatches", c_bool),
    ]


class Shard(Structure):
    _fields_ = [("data", c_void_p), *_fields(int64, "offset elem_count")]


class OptimizerConfig(_Sized):
    _fields_ = [
        ("averaging", c_int),
        ("max_grad_norm", c_double),
        ("schedule", c_int),
        *_fields(int64, "warmup_steps total_steps"),
        *_fields(c_double, "power end_lr loss_scale scale_growth scale_backoff"),
        ("scale_growth_interval", int64),
        ("keeps_gradient", c_bool),
        *_fields(c_void_p, "multiply multiply_user"),
    ]


class GroupConfig(_Sized):
    _fields_ = [
        ("algorithm", c_int),
        *_fields(c_double, "lr weight_decay beta1 beta2 eps momentum dampening"),
        *_fields(c_bool, "nesterov coupled_decay no_bias_correction no_grad_averaging"),
        *_fields(c_bool, "always_adapt shared_step_count matches_adamw_rms"),
    ]


class StepResult(_Sized):
    _fields_ = [
        ("step", int64),
        ("loss", c_double),
        ("label_count", int64),
        *_fields(c_double, "grad_norm lr loss_scale"),
        *_fields(c_bool, "applied overflow"),
    ]


class ParamState(_Sized):
    _fields_ = [
        ("group", c_int),
        ("step_count", int64),
        ("slot_count", c_int),
        ("slots", Shard * 2),
    ]


class OptimizerProgress(_Sized):
    _fields_ = [
        ("steps_taken", int64),
        ("loss_scale", c_double),
        ("steps_since_scale_change", int64),
    ]


class TensorInfo(Structure):
    _fields_ = [
        *_fields(c_char_p, "part name dtype"),
        ("ndim", c_int),
        ("shape", int64 * MAX_DIMS),
        ("size_bytes", int64),
    ]


# Every function that doesn't return an sw_status.
_RESULTS: dict[str, Any] = {
    "last_error": c_char_p,
    "version": c_char_p,
    "comm_transport": c_char_p,
    "comm_carrier": c_char_p,
    "comm_maps_memory": c_bool,
    "comm_abort": c_int,
    "set_error": c_int,
    "comm_host_count": c_int,
    "model_sum_group": c_int,
    "param_weights": c_void_p,
    "checkpoint_path": c_char_p,
    "checkpoint_tensor": POINTER(TensorInfo),
    "checkpoint_tensor_count": c_int,
    **dict.fromkeys(["comm_note_outside_wait", "checkpoint_close"]),
    **dict.fromkeys(["layout_destroy", "model_destroy", "optimizer_destroy", "state_destroy"]),
}


def find_file(folder: str, name: str) -> Path:
    """A file of the installed package, or in a checkout, of its build."""
    package = Path(__file__).resolve().parent
    build = Path(os.environ.get("SHARDWRIGHT_BUILD", package.parents[1] / "build"))
    for path in (package / folder / name, build / name):
        if path.exists():
            return path
    raise ImportError(
        f"{name} is neither in {package / folder} nor in {build}: install the package with pip, "
        "or run make in the checkout"
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(find_file("lib", "libshardwright.so")))


# What a signal handler raised while the engine waited, to be raised again once it has returned.
interruptions: list[BaseException] = []


def _check(status: int, _function: object, _arguments: object) -> Any:
    if interruptions:
        raise interruptions.pop()
    if status != Status.OK:
        raise Error(sw.last_error().decode(errors="replace"), status)


class _Functions:
    """Calls raise Error. A plain int is passed as a C int; all else needs its ctypes type."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function: Any = _library()["sw_" + name]
        if name in _RESULTS:
            function.restype = _RESULTS[name]
        else:
            function.errcheck = _check
        setattr(self, name, function)
        return cast(Callable[..., Any], function)


sw = _Functions()

_Result = TypeVar("_Result")


def filled(result: _Result, function: Callable[..., Any], *arguments: Any) -> _Result:
    """Calls a function whose last argument points at its result."""
    function(*arguments, ctypes.byref(result))  # type: ignore[arg-type]
    return result


def version() -> str:
    """The release of the engine."""
    return str(sw.version().decode())
