"""The processes that train one run together under `torchrun`. Usually there is only one."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

# The others wait while the leader prepares a corpus or validates.
_PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Cluster":
        """Connect to the other processes that `torchrun` started, if there are any."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
            return cls()
        if not dist.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            dist.init_process_group(backend, timeout=_PATIENCE)
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        """Only the leader validates, logs and writes the run folder."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        """Whether any process raises `flag`. It travels between hosts, so no GPU waits for it."""
        return flag if self.size == 1 else bool(self.sum(torch.tensor(int(flag))))

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]
