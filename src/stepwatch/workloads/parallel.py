"""A training step that runs on several ranks."""

import collections
import os
from collections.abc import Callable
from typing import Any, TypeVar

from stepwatch.backends import Absent, open_backend
from stepwatch.errors import UserError
from stepwatch.workloads.model import ModelWorkload
from stepwatch.workloads.ranks import rendezvous
from stepwatch.workloads.ranks.group import RankGroup

T = TypeVar("T")


class Parallel(ModelWorkload):
    """A workload that runs on `world_size` ranks, of which this process is the first."""

    world_size = 1
    parallel = "ddp"  # or "fsdp"
    ranks_per_batch = 1  # above 1 where `parallelize` splits the model and not the data

    _group: RankGroup | None = None  # on rank 0
    _rank, _rank_count = 0, 1

    def parallelize(self, model: Any) -> Any:
        """The model as one rank holds it. It is called once the process group exists."""
        device = next(model.parameters()).device
        if self.parallel != "fsdp":
            from torch.nn.parallel import DistributedDataParallel

            return DistributedDataParallel(model)
        from torch.distributed.device_mesh import init_device_mesh

        try:
            from torch.distributed.fsdp import fully_shard
        except ImportError:  # before torch 2.6
            if device.type != "cuda":
                raise Absent("FSDP needs torch 2.6 where there is no real GPU") from None
            from torch.distributed._composable.fsdp import fully_shard  # type: ignore[attr-defined]

        mesh = init_device_mesh(device.type, (self.world_size,))
        for block in _blocks(model):
            fully_shard(block, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def teardown(self, *params: Any) -> None:
        super().teardown(*params)
        self._leave_ranks()

    def _starts_ranks(self) -> bool:
        return self.world_size != 1

    def _check_ranks(self) -> None:
        rendezvous.check_world_size(self.world_size)
        if self.world_size == 1:
            return
        if self.parallel not in ("ddp", "fsdp") and not self._redefines("parallelize"):
            raise UserError(
                f'parallel cannot be {self.parallel!r}. Use "ddp" or "fsdp", or define '
                "parallelize(model)."
            )
        sharing = self.ranks_per_batch
        divides = type(sharing) is int and sharing > 0 and not self.world_size % sharing
        if not divides:
            raise UserError(f"ranks_per_batch must divide world_size, and {sharing!r} does not.")

    def _build_on_each_rank(self, build_here: Callable[[], None]) -> None:
        """Starts the other ranks. They run the whole of `build`, which a user may have added to."""
        if not self._rank:
            self._leave_ranks()
        if self._rank or not self._starts_ranks():
            build_here()
            return
        self._check_ranks()
        rendezvous.require_devices(self.runtime.name, self.world_size)
        self._discard()
        self._group = RankGroup(self, self.world_size, self.runtime.name, float(self.timeout))
        self._on_each_rank(self._join_ranks)
        self._group.call("build", (), build_here)

    def _on_each_rank(self, method: Callable[..., T], *arguments: Any) -> list[T]:
        if self._group is None or self._group.in_call:  # in a call, every rank is in step already
            return [method(*arguments)]
        return self._group.call(method.__name__, arguments, lambda: method(*arguments))

    def _join_ranks(self) -> None:
        self._rank, self._rank_count = int(os.environ["RANK"]), self.world_size
        rendezvous.take_own_device(self.backend)  # before a first operation starts another's
        self.runtime = open_backend(self.backend)
        self._threads_before = self.runtime.threads()
        self.runtime.threads(self.threads or int(os.environ["OMP_NUM_THREADS"].partition(",")[0]))
        rendezvous.join(self.runtime.name)
        self.runtime.seed(self.seed)

    def _gpus_elsewhere(self) -> list[str]:
        """The UUIDs of the other ranks' cards. Asking for them starts none."""
        if self._rank_count == 1 or self.runtime.name != "cuda":
            return []
        import torch

        cards = map(torch.cuda.get_device_properties, range(1, self._rank_count))
        return [f"GPU-{card.uuid}" for card in cards]

    def _leave_ranks(self) -> None:
        if self._rank:
            rendezvous.leave(in_good_order=True)
        elif group := vars(self).pop("_group", None):
            group.close()
            self.runtime.threads(vars(self).pop("_threads_before", None))
            self._rank_count = 1

    def _await_ranks(self) -> None:
        if self._rank_count > 1:
            import torch.distributed

            torch.distributed.barrier()

    def _on_any_rank(self, holds: bool) -> bool:
        if self._rank_count == 1:
            return holds
        import torch

        count = torch.tensor(int(holds), device=self.runtime.name)
        torch.distributed.all_reduce(count)
        return bool(count)

    def _data_share(self) -> tuple[int, int]:
        """The stream of batches that this rank takes, and the number of streams."""
        return self._rank // self.ranks_per_batch, max(self._rank_count // self.ranks_per_batch, 1)


def _blocks(model: Any) -> list[Any]:
    """The layers that FSDP gathers one at a time: the members of the outermost module lists."""
    from torch import nn

    owners = collections.Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))

    def inside(module: Any) -> list[Any]:
        if not isinstance(module, nn.ModuleList | nn.Sequential):
            return [block for child in module.children() for block in inside(child)]
        found = []
        for member in module:
            if isinstance(member, nn.ModuleList | nn.ModuleDict):  # these are never called
                found += inside(member)
            elif {owners[id(p)] for p in member.parameters()} == {1}:  # tied weights stay outside
                found.append(member)
        return found

    return inside(model)
