"""The processes that train one run together under `torchrun`. Usually there is only one."""

import atexit
import logging
import os
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from poslab.errors import PoslabError, explain

log = logging.getLogger(__name__)

TRAIN_ALONE = "To train in one process, unset RANK and WORLD_SIZE."
# The others wait while the leader prepares a corpus or validates.
_PATIENCE = timedelta(hours=2)
_TIME_TO_MEET = timedelta(minutes=5)

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the processes of this machine

    @classmethod
    def from_environment(cls) -> "Cluster":
        """Shells, containers and schedulers leave such variables about. One alone means nothing."""
        if not os.environ.get("RANK") or (size := _number("WORLD_SIZE")) <= 1:
            return cls()
        rank = _number("RANK")
        if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]:
            raise PoslabError(
                f"The environment has RANK={rank} and WORLD_SIZE={size}, but no {missing[0]} at "
                f"which the processes could meet. Start them with torchrun. {TRAIN_ALONE}"
            )
        if rank >= size:
            raise PoslabError(f"RANK={rank} must be below WORLD_SIZE={size}. {TRAIN_ALONE}")
        return cls(rank, size, _number("LOCAL_RANK"))

    def connect(self, device: str) -> "Cluster":
        if self.size > 1 and not dist.is_initialized():
            # Optimisers import this. Imported after the group exists, it keeps the group in default
            # arguments, whose threads then outlive the interpreter and can abort the process.
            import_module("torch.distributed.nn")
            on_gpu = device in ("auto", "cuda") and torch.cuda.is_available()
            dist.init_process_group(
                "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
                store=None if dist.is_torchelastic_launched() else self._meet(),
                rank=self.rank,
                world_size=self.size,
                timeout=_PATIENCE,
            )
            atexit.register(dist.destroy_process_group)
        return self

    def _meet(self) -> dist.Store:
        """Without torchrun the others may not exist, so say what we wait for, and not for long."""
        place = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        log.info("WORLD_SIZE=%d: waiting for the others at %s. %s", self.size, place, TRAIN_ALONE)
        try:
            store = next(dist.rendezvous("env://", timeout=_TIME_TO_MEET))[0]
        except (RuntimeError, ValueError) as error:
            raise PoslabError(
                f"The {self.size} processes did not meet at {place} ({explain(error)}). "
                + TRAIN_ALONE
            ) from None
        store.set_timeout(_PATIENCE)
        return store

    @property
    def leads(self) -> bool:
        """Only the leader validates, logs and writes the run folder."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def sum_each(self, tensors: list[Tensor]) -> None:
        """`sum`, in one exchange."""
        if self.size > 1:
            totals = self.sum(torch.cat([tensor.flatten() for tensor in tensors]))
            parts = totals.split([tensor.numel() for tensor in tensors])
            torch._foreach_copy_(tensors, list(map(Tensor.view_as, parts, tensors)))

    def any(self, flag: bool) -> bool:
        """Whether any process raises `flag`. It travels between hosts, so no GPU waits for it."""
        return flag if self.size == 1 else bool(self.sum(torch.tensor(int(flag))))

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


def _number(name: str) -> int:
    text = os.environ.get(name, "").strip() or "0"
    if not text.isdecimal():
        raise PoslabError(f"{name}={text} in the environment is not a count. {TRAIN_ALONE}")
    return int(text)
