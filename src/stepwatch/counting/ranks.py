"""One rank of many, in torch's fake process group. Nothing is sent anywhere."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from stepwatch.counting.devices import on_cpu
from stepwatch.counting.patching import patch
from stepwatch.counting.reading import ValueMode, for_real
from stepwatch.errors import UserError


def join_group(world_size: int) -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if dist.is_initialized():
        raise UserError(
            "a process group exists already, and a simulated step needs to make its own. Leave "
            "init_process_group out of what the benchmark imports and runs."
        )
    dist.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())


def leave_group() -> None:
    dist.destroy_process_group()


def distribute_fakes(
    stack: contextlib.ExitStack,
    reader: ValueMode,
    uncounted: Callable[[], contextlib.AbstractContextManager[None]],
) -> None:
    """Lets DDP, device meshes and DTensor work on fake tensors, until `stack` closes."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor._sharding_prop import ShardingPropagator
    from torch.nn.parallel import DistributedDataParallel

    make_mesh = DeviceMesh.__init__
    make_ddp: Any = DistributedDataParallel.__init__
    run_ddp: Any = DistributedDataParallel.forward
    propagating = "_propagate_tensor_meta_non_cached"
    if not hasattr(ShardingPropagator, propagating):  # before 2.6
        propagating = "_propagate_tensor_meta"
    propagate = getattr(ShardingPropagator, propagating)

    def real_mesh(mesh: Any, /, device_type: str, *args: Any, **kwargs: Any) -> None:
        args, kwargs = tree_map_only(torch.Tensor, reader.read, (args, kwargs))
        with for_real():
            make_mesh(mesh, on_cpu(device_type), *args, **kwargs)

    def ddp_that_reads_nothing(ddp: Any, module: Any, *devices: Any, **options: Any) -> None:
        unused = ("device_ids", "output_device", "find_unused_parameters", "static_graph")
        options = {name: value for name, value in options.items() if name not in unused}
        with contextlib.ExitStack() as making:
            for name in ("_verify_param_shape_across_processes", "_sync_module_states"):
                patch(making, torch.nn.parallel.distributed, name, lambda *args, **kwargs: None)
            make_ddp(ddp, module, **options)

    def forward(ddp: Any, *args: Any, **kwargs: Any) -> Any:
        if not ddp._comm_hooks:
            ddp.register_comm_hook(ddp.process_group, _all_reduce)
        return run_ddp(ddp, *args, **kwargs)

    def propagate_uncounted(*args: Any, **kwargs: Any) -> Any:
        with uncounted():  # DTensor tries each operator at full size, to learn its shape
            return propagate(*args, **kwargs)

    patch(stack, DeviceMesh, "__init__", real_mesh)
    patch(stack, DistributedDataParallel, "__init__", ddp_that_reads_nothing)
    patch(stack, DistributedDataParallel, "forward", forward)
    patch(stack, torch._C._distributed_c10d.Reducer, "_rebuild_buckets", lambda reducer: False)
    patch(stack, ShardingPropagator, propagating, propagate_uncounted)
    patch(stack, torch._C, "_get_accelerator", lambda: torch.device("cpu"))


def _all_reduce(
    group: Any, bucket: torch._C._distributed_c10d.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """DDP's own hook asks the group for a result, and the fake group has none."""
    dist.all_reduce(bucket.buffer(), group=group)
    done = torch.futures.Future[torch.Tensor]()
    done.set_result(bucket.buffer())
    return done
