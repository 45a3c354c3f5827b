"""torch.nn.parallel.DistributedDataParallel on the engine."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as PyTorchDDP

from shardwright.torch import _private
from shardwright.torch._engine.model import SumGroup
from shardwright.torch._ranks.devices import choose_device, moved, parameters_in
from shardwright.torch._ranks.mesh import Mesh, flat_mesh
from shardwright.torch._refusal import refuse
from shardwright.torch._training.wrap import UNIT_ELEMS, wrap
from shardwright.torch._units.precision import apply_mixed_precision
from shardwright.torch._units.wrapping import Wrapping, watch_before_forward
from shardwright.torch._wrappers.copies import copies_waiting_in
from shardwright.torch._wrappers.model_api import ModuleWrapper
from shardwright.torch._wrappers.resemblance import Groups, ReducerStandIn


@PyTorchDDP.register
class DistributedDataParallel(ModuleWrapper):
    """Takes PyTorch's arguments; docs/pytorch.md gives the state of each. Collective."""

    _input_device: torch.device | None

    def __init__(
        self,
        module: nn.Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
        *,
        sum_group: SumGroup = None,
    ) -> None:
        super().__init__(module)
        if device_ids is not None and len(device_ids) > 1:
            refuse("several device_ids", "start one rank for each device")
        if bucket_cap_mb is not None and bucket_cap_mb <= 0:
            raise ValueError(f"bucket_cap_mb must be above 0, not {bucket_cap_mb}")
        ignored_names = _private.ddp_ignored_names(module)
        ignored = [param for name, param in module.named_parameters() if name in ignored_names]
        ignored_buffers = [each for name, each in module.named_buffers() if name in ignored_names]
        wanted = device_ids[0] if device_ids else None
        device = choose_device(parameters_in(module, ignored), wanted, device_mesh)
        if forward_sync_buffers is None:
            forward_sync_buffers = broadcast_buffers is not False
        own_buffers = [] if init_sync or forward_sync_buffers else list(module.buffers())
        unit_elems = UNIT_ELEMS if bucket_cap_mb is None else int(bucket_cap_mb * (1 << 18))
        wrapping = self._wrap(
            module,
            flat_mesh(process_group, device_mesh, device, is_sharded=False),
            ignored=[*ignored, *own_buffers],
            unit_elems=unit_elems,
            sum_group=sum_group,
        )
        wrapping.synchronises_buffers = forward_sync_buffers
        if mixed_precision is not None:
            apply_mixed_precision(module, mixed_precision, [*ignored, *ignored_buffers])
        vars(self).update(
            _input_device=device if device_ids and device.type != "cpu" else None,
            device_ids=device_ids,
            output_device=output_device,
            dim=dim,
            find_unused_parameters=find_unused_parameters,
            static_graph=static_graph,
            _groups=Groups(process_group=process_group),
            _settings={
                "device": device,
                "device_type": device.type,
                "is_multi_device_module": False,
                "parameters_to_ignore": set(ignored_names),
                "mixed_precision": mixed_precision,
                "gradient_as_bucket_view": gradient_as_bucket_view,
                "skip_all_reduce_unused_params": skip_all_reduce_unused_params,
                "batched_grad_copy": batched_grad_copy,
                "bucket_bytes_cap": 4 * unit_elems,
                "bucket_bytes_cap_list": [int(mb * (1 << 20)) for mb in bucket_cap_mb_list or ()],
                "broadcast_bucket_size": 250 << 20,
                "require_forward_param_sync": True,
            },
        )
        if device_mesh is not None:
            self._groups = Groups(process_group=device_mesh.get_group(), device_mesh=device_mesh)

    def _attribute_of_pytorch_s(self, name: str) -> Any:
        if name == "reducer":
            return ReducerStandIn(self.module)
        if name in ("named_module_buffers", "modules_buffers"):
            ignored = _private.ddp_ignored_names(self.module)
            buffers = {key: each for key, each in self.module.named_buffers() if key not in ignored}
            return buffers if name == "named_module_buffers" else list(buffers.values())
        return super()._attribute_of_pytorch_s(name)

    @property
    def forward_sync_buffers(self) -> bool:
        return any(each.synchronises_buffers for each in self._own_wrappings())

    @forward_sync_buffers.setter
    def forward_sync_buffers(self, value: bool) -> None:
        for each in self._own_wrappings():
            each.synchronises_buffers = value

    broadcast_buffers = forward_sync_buffers

    def _own_wrappings(self) -> list[Any]:
        return [*copies_waiting_in(self.module), *self._wrappings()][-1:]

    def will_sync_module_buffers(self) -> bool:
        return self.forward_sync_buffers and bool(self._attribute_of_pytorch_s("modules_buffers"))

    @property
    def require_backward_grad_sync(self) -> bool:
        """False does what no_sync() does."""
        return all(wrapping.reducer.synchronises for wrapping in self._wrappings())

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, value: bool) -> None:
        for wrapping in self._wrappings():
            wrapping.reducer.synchronises = value

    def _wrap(self, module: nn.Module, mesh: Mesh, **options: Any) -> Wrapping:
        return wrap(module, mesh, **options)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            self._note_forward()
        if self._input_device is not None:
            args, kwargs = moved((args, kwargs), self._input_device)
        return super().forward(*args, **kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _note_forward(self) -> None:
        names = _private.ddp_ignored_names(self.module)
        for wrapping in self._wrappings()[-1:] if names else ():
            # A name stays ignored when its parameter is replaced.
            wrapping.ignored |= {id(p) for n, p in self.module.named_parameters() if n in names}
        watch_before_forward(self.module)
        for wrapping in self._wrappings():
            wrapping.reducer.note_forward()

    def _set_static_graph(self) -> None:
        """Graphs may change or stay as they like."""
        self.static_graph = True

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        return {"module_name": type(self.module).__name__, "can_set_static_graph": False}

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(
        module: nn.Module, params_and_buffers_to_ignore: Iterable[str]
    ) -> None:
        vars(module)[_private.DDP_IGNORED] = list(params_and_buffers_to_ignore)
