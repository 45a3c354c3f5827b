"""What include/shardwright/ declares, in terms of ctypes. The names are its own, without `sw_`."""

import ctypes
import enum
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_uint,
    c_uint64,
    c_void_p,
)
from ctypes import c_int64 as int64
from ctypes import c_size_t as size_t
from typing import Any, ClassVar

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
        ("survives_losses", c_bool),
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
        *_fields(c_bool, "deals_microbatches offloads_shards"),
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
        ("offloads_state", c_bool),
        ("min_lr_ratio", c_double),
        ("decay_steps", int64),
        ("state_dtype", c_int),
        ("seed", c_uint64),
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
        ("halves", c_void_p * 2),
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


CHECKED = object()  # an sw_status that is raised as an Error

# The result and the arguments of each function that Python calls.
SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "checkpoint_close": (None, [c_void_p]),
    "checkpoint_file": (CHECKED, [c_void_p, c_char_p, POINTER(c_char_p), POINTER(size_t)]),
    "checkpoint_load": (CHECKED, [c_void_p, c_void_p, c_uint]),
    "checkpoint_open": (CHECKED, [c_char_p, POINTER(c_void_p)]),
    "checkpoint_open_newest": (CHECKED, [c_void_p, c_char_p, POINTER(c_void_p)]),
    "checkpoint_path": (c_char_p, [c_void_p]),
    "checkpoint_read": (CHECKED, [c_void_p, c_int, int64, int64, c_void_p]),
    "checkpoint_save": (CHECKED, [c_void_p, c_char_p, c_int]),
    "checkpoint_tensor": (POINTER(TensorInfo), [c_void_p, c_int]),
    "checkpoint_tensor_count": (c_int, [c_void_p]),
    "checkpoint_verify": (CHECKED, [c_void_p, c_void_p]),
    "comm_abort": (c_int, [c_void_p, c_int]),
    "comm_agree": (CHECKED, [c_void_p, c_int]),
    "comm_allgather": (CHECKED, [c_void_p, c_void_p, size_t, c_void_p]),
    "comm_broadcast": (CHECKED, [c_void_p, c_void_p, size_t, c_int]),
    "comm_carrier": (c_char_p, [c_void_p]),
    "comm_check_same": (CHECKED, [c_void_p, c_char_p, c_char_p]),
    "comm_create_from_host": (
        CHECKED,
        [POINTER(HostTransport), POINTER(CommConfig), POINTER(c_void_p)],
    ),
    "comm_create_from_shared_memory": (
        CHECKED,
        [c_int, c_int, POINTER(CommConfig), POINTER(c_void_p)],
    ),
    "comm_host_count": (c_int, [c_void_p]),
    "comm_leave": (CHECKED, [c_void_p]),
    "comm_local_rank": (c_int, [c_void_p]),
    "comm_local_size": (c_int, [c_void_p]),
    "comm_maps_memory": (c_bool, [c_void_p]),
    "comm_note_outside_wait": (None, [c_void_p, c_char_p]),
    "comm_set_stream": (CHECKED, [c_void_p, c_void_p]),
    "comm_transport": (c_char_p, [c_void_p]),
    "edit_begin": (CHECKED, [c_void_p]),
    "edit_end": (CHECKED, [c_void_p]),
    "gradient_set_present": (CHECKED, [c_void_p, c_int, c_bool]),
    "gradient_shard": (CHECKED, [c_void_p, c_int, POINTER(Shard), POINTER(c_bool)]),
    "gradients_finish": (CHECKED, [c_void_p]),
    "last_error": (c_char_p, []),
    "layout_add_param": (
        CHECKED,
        [c_void_p, c_int, c_char_p, c_int, POINTER(int64), POINTER(c_int)],
    ),
    "layout_add_unit": (CHECKED, [c_void_p, c_int, c_char_p, POINTER(c_int)]),
    "layout_create": (CHECKED, [POINTER(c_void_p)]),
    "layout_destroy": (None, [c_void_p]),
    "layout_set_frozen": (CHECKED, [c_void_p, c_int, c_bool]),
    "layout_set_masterless": (CHECKED, [c_void_p, c_int, c_bool]),
    "layout_tie": (CHECKED, [c_void_p, c_int, c_char_p, c_int]),
    "microbatch_begin": (CHECKED, [c_void_p]),
    "microbatch_end": (CHECKED, [c_void_p, c_double, int64]),
    "microbatch_flush": (CHECKED, [c_void_p]),
    "microbatch_mark_last": (CHECKED, [c_void_p]),
    "model_average": (CHECKED, [c_void_p, c_void_p, c_double]),
    "model_check_replicas": (CHECKED, [c_void_p]),
    "model_create": (CHECKED, [c_void_p, c_void_p, POINTER(ModelConfig), POINTER(c_void_p)]),
    "model_destroy": (None, [c_void_p]),
    "model_sum_group": (c_int, [c_void_p]),
    "optimizer_add_group": (CHECKED, [c_void_p, POINTER(GroupConfig), POINTER(c_int), c_int]),
    "optimizer_create": (CHECKED, [c_void_p, POINTER(OptimizerConfig), POINTER(c_void_p)]),
    "optimizer_destroy": (None, [c_void_p]),
    "optimizer_get_state": (CHECKED, [c_void_p, c_int, POINTER(ParamState)]),
    "optimizer_set_group": (CHECKED, [c_void_p, c_int, POINTER(GroupConfig)]),
    "optimizer_set_progress": (CHECKED, [c_void_p, POINTER(OptimizerProgress)]),
    "optimizer_set_step_count": (CHECKED, [c_void_p, c_int, int64]),
    "optimizer_step": (CHECKED, [c_void_p, POINTER(StepResult)]),
    "param_gradient": (CHECKED, [c_void_p, c_int, POINTER(c_void_p), POINTER(c_bool)]),
    "param_read_to_device": (CHECKED, [c_void_p, c_int, c_void_p]),
    "param_weights": (c_void_p, [c_void_p, c_int]),
    "set_error": (c_int, [c_int, c_char_p]),
    "shard_edit": (CHECKED, [c_void_p, c_int, POINTER(Shard)]),
    "shard_halves": (CHECKED, [c_void_p, c_int, POINTER(c_void_p)]),
    "shard_view": (CHECKED, [c_void_p, c_int, POINTER(Shard)]),
    "shared_memory_create": (CHECKED, [c_int, POINTER(c_int)]),
    "state_add_model": (CHECKED, [c_void_p, c_char_p, c_void_p]),
    "state_add_optimizer": (CHECKED, [c_void_p, c_char_p, c_void_p]),
    "state_add_shard": (CHECKED, [c_void_p, c_char_p, c_void_p, c_int, c_void_p]),
    "state_add_tensor": (
        CHECKED,
        [c_void_p, c_char_p, c_char_p, c_char_p, c_int, POINTER(int64), c_void_p],
    ),
    "state_create": (CHECKED, [c_void_p, POINTER(c_void_p)]),
    "state_destroy": (None, [c_void_p]),
    "state_set_file": (CHECKED, [c_void_p, c_char_p, c_void_p, size_t]),
    "unit_begin": (CHECKED, [c_void_p, c_int, c_int]),
    "unit_end": (CHECKED, [c_void_p, c_int, c_int]),
    "unit_submit": (CHECKED, [c_void_p, c_int]),
    "version": (c_char_p, []),
}
