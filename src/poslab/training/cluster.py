"""The processes that train one run together under `torchrun`. Usually there is only one."""

import atexit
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
    def from_environment(cls) -> "Cluster":
        """This process's place among those that `torchrun` started, if it did."""
        if "RANK" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", "1")))

    def connect(self, device: str) -> "Cluster":
        if self.size > 1 and not dist.is_initialized():
            on_gpu = device != "cpu" and torch.cuda.is_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
            atexit.register(dist.destroy_process_group)
        return self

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
