"""How ranks find each other: torchrun's variables, and a store on a port that nobody else has."""

import math
import os
import socket
import sys
from collections.abc import Mapping
from typing import Any

from stepwatch.backends import Absent
from stepwatch.errors import UserError
from stepwatch.process import core_count

_HOST = "127.0.0.1"
_MOST_RANKS_A_CORE = 2


class Rendezvous:
    """A job's store. Its port is bound at once, so two comparisons never choose the same one."""

    def __init__(self, world_size: int) -> None:
        self.world_size = world_size
        self._listener = socket.create_server((_HOST, 0), backlog=max(world_size, 128))
        self._port = self._listener.getsockname()[1]
        self._store: Any = None

    def variables(self, rank: int, stated: Mapping[str, str] | None = None) -> dict[str, str]:
        """A rank's environment. What is `stated` overrides the defaults, but not its place."""
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        defaults = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        defaults["OMP_NUM_THREADS"] = "1"  # as torchrun does
        # The flight recorder keeps each collective, which would read as a leak.
        defaults["TORCH_FR_BUFFER_SIZE"] = "0"
        place = dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), rank) | {"GROUP_RANK": 0}
        sizes = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE")
        place |= dict.fromkeys(sizes, self.world_size) | {"GROUP_WORLD_SIZE": 1}
        return (
            {name: os.environ.get(name, value) for name, value in defaults.items()}
            | dict(stated or {})
            | {name: str(value) for name, value in place.items()}
            | {"MASTER_ADDR": _HOST, "MASTER_PORT": str(self._port)}
            | {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RESTART_COUNT": "0"}
            | {"TORCHELASTIC_RUN_ID": f"stepwatch-{self._port}"}
        )

    def serve(self) -> None:
        """Serves the store in this process. That starts a thread, so fork first."""
        self._store = serve_store(self._listener.detach(), self._port)

    def listener(self) -> int:
        """The descriptor on which another process may `serve_store`."""
        return self._listener.fileno()

    def close(self) -> None:
        self._listener.close()
        self._store = None


def serve_store(listener: int, port: int) -> Any:
    """Starts a store, which serves for as long as the result is kept."""
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    return TCPStore(_HOST, port, is_master=True, wait_for_workers=False, master_listen_fd=listener)


def require_devices(backend: str, world_size: int) -> None:
    """Raises `Absent` where this machine cannot hold that many ranks."""
    if backend not in ("cpu", "cuda"):
        raise Absent(f'{backend} has no collectives. Set backend = "cpu" to run ranks here')
    import torch

    if not torch.distributed.is_available():
        raise Absent(f"torch {torch.__version__} was built without torch.distributed")
    if backend == "cpu":
        require_cores(world_size)
    elif (count := torch.cuda.device_count()) < world_size:
        raise Absent(f"{world_size} ranks need {world_size} GPUs, and torch sees {count}")


def check_world_size(world_size: object) -> None:
    if type(world_size) is not int or world_size < 1:
        raise UserError(f"world_size must be a whole number above 0, not {world_size!r}.")


def require_cores(world_size: int) -> None:
    cores = core_count()
    if world_size > _MOST_RANKS_A_CORE * cores:
        needed = math.ceil(world_size / _MOST_RANKS_A_CORE)
        raise Absent(f"{world_size} ranks need at least {needed} cores, and there are {cores}")


def take_own_device(backend: str) -> None:
    if backend == "cuda":
        import torch

        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def join(backend: str) -> None:
    """Makes the process group as a script for torchrun does, once it has taken its device."""
    import torch

    if backend == "cuda":
        device = torch.device("cuda", torch.cuda.current_device())
        torch.distributed.init_process_group("nccl", device_id=device)
    else:
        torch.distributed.init_process_group("gloo")


def leave(in_good_order: bool) -> None:
    import torch.distributed as dist

    if not dist.is_initialized():
        return
    abort = getattr(dist.distributed_c10d, "_abort_process_group", None)  # since torch 2.6
    if abort and not in_good_order and dist.get_backend() == "nccl":  # it would wait for the dead
        abort()
    else:
        dist.destroy_process_group()
