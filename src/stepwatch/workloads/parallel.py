"""The settings of a training step that runs on several ranks."""

import collections
from typing import Any

from stepwatch.errors import UserError


class Parallel:
    world_size = 1
    parallel = "ddp"  # or "fsdp"

    def parallelize(self, model: Any) -> Any:
        """The model as one rank holds it. It is called once the process group exists."""
        device = next(model.parameters()).device
        if self.parallel == "ddp":
            from torch.nn.parallel import DistributedDataParallel

            return DistributedDataParallel(model)
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(device.type, (self.world_size,))
        for block in _blocks(model):
            fully_shard(block, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def _check_ranks(self) -> None:
        if type(self.world_size) is not int or self.world_size < 1:
            raise UserError(f"world_size must be a whole number above 0, not {self.world_size!r}.")
        if self.parallel not in ("ddp", "fsdp"):
            raise UserError(
                f'parallel cannot be {self.parallel!r}. Use "ddp" or "fsdp", or define '
                "parallelize(model)."
            )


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
