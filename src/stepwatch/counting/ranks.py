"""One rank of many, in torch's fake process group. Nothing is sent anywhere."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from stepwatch.backends.patches import Patches
from stepwatch.counting.devices import on_cpu
from stepwatch.counting.reading import ValueMode, without_modes
from stepwatch.errors import UserError


def join_group(world_size: int) -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if dist.is_initialized():
        raise UserError(
            "a process group exists already, and a simulated step needs to make its own. Leave "
            "init_process_group out of what the benchmark imports and runs."
        )
    dist.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())


def distribute_fakes(
    patches: Patches,
    reader: ValueMode,
    uncounted: Callable[[], contextlib.AbstractContextManager[None]],
) -> None:
    """Lets DDP, device meshes and DTensor work on fake tensors, until `patches` closes."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor._sharding_prop import ShardingPropagator
    from torch.nn.parallel import DistributedDataParallel

    def real_mesh(make: Any, mesh: Any, /, device_type: str, *args: Any, **kwargs: Any) -> None:
        args, kwargs = tree_map_only(torch.Tensor, reader.read, (args, kwargs))
        with without_modes():
            make(mesh, on_cpu(device_type), *args, **kwargs)

    def ddp_that_reads_nothing(make: Any, ddp: Any, module: Any, *_: Any, **options: Any) -> None:
        unused = ("device_ids", "output_device", "find_unused_parameters", "static_graph")
        options = {name: value for name, value in options.items() if name not in unused}
        with Patches() as making:
            for name in ("_verify_param_shape_across_processes", "_sync_module_states"):
                making.set(torch.nn.parallel.distributed, name, lambda *args, **kwargs: None)
            make(ddp, module, **options)

    def forward(run: Any, ddp: Any, *args: Any, **kwargs: Any) -> Any:
        if not ddp._comm_hooks:
            ddp.register_comm_hook(ddp.process_group, _all_reduce)
        return run(ddp, *args, **kwargs)

    def propagate_uncounted(propagate: Any, *args: Any, **kwargs: Any) -> Any:
        with uncounted():  # DTensor tries each operator at full size, to learn its shape
            return propagate(*args, **kwargs)

    propagating = "_propagate_tensor_meta_non_cached"
    if not hasattr(ShardingPropagator, propagating):  # before 2.6
        propagating = "_propagate_tensor_meta"
    patches.wrap(ShardingPropagator, propagating, propagate_uncounted)
    patches.wrap(DeviceMesh, "__init__", real_mesh)
    patches.wrap(DistributedDataParallel, "__init__", ddp_that_reads_nothing)
    patches.wrap(DistributedDataParallel, "forward", forward)
    patches.set(torch._C._distributed_c10d.Reducer, "_rebuild_buckets", lambda reducer: False)
    patches.set(torch._C, "_get_accelerator", lambda: torch.device("cpu"))


def _all_reduce(
    group: Any, bucket: torch._C._distributed_c10d.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """A hook for DDP, whose own asks the group for a result that the fake group lacks."""
    dist.all_reduce(bucket.buffer(), group=group)
    done = torch.futures.Future[torch.Tensor]()
    done.set_result(bucket.buffer())
    return done
