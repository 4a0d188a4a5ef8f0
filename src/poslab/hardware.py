"""Choosing the device and precision, and describing them."""

import ctypes
import os
import platform
from dataclasses import dataclass
from typing import Any

import torch

from poslab.config import TrainConfig
from poslab.errors import PoslabError
from poslab.kernels.library import use_kernels


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    kernels: bool = False

    @classmethod
    def select(cls, config: TrainConfig) -> "Hardware":
        """Resolve `auto` for this machine, and set up the process's threads and allocator."""
        _keep_freed_memory()
        # Room for the generated code of every batch shape. The default holds too few.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "1536")
        if config.threads:
            torch.set_num_threads(config.threads)
        if config.device == "cuda" and not torch.cuda.is_available():
            raise PoslabError("train.device=cuda, but torch sees no GPU. Use train.device=auto.")
        device = torch.device("cpu")
        if config.device != "cpu" and torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(device)
        half = config.precision == "bfloat16" or (
            config.precision == "auto" and has_native_bfloat16(device)
        )
        kernels = use_kernels(config.kernels == "auto" and device.type == "cpu")
        return cls(device, torch.bfloat16 if half else torch.float32, kernels)

    def autocast(self) -> torch.autocast:
        """Matrix products in the chosen precision. The weights and their updates stay float32."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def describe(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if on_gpu else "cpu",
            "processor": _capabilities().get("cpu_name") or platform.machine(),
            "system": platform.system(),
            "threads": torch.get_num_threads(),
            "precision": str(self.dtype).removeprefix("torch."),
            "kernels": "compiled" if self.kernels else "plain",
        }


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether bf16 products are faster than float32 ones. Emulated ones are far slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    found = _capabilities()
    flagged = any(found.get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
    return flagged and torch.backends.mkldnn.is_available()


def _capabilities() -> dict[str, Any]:
    return dict(torch.cpu.get_capabilities())


def release_freed_memory() -> None:
    """Give back what `_keep_freed_memory` holds, for a phase that needs other sizes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the system.

    Otherwise the next step takes a page fault for every 4 KB that it touches.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)  # the most that glibc accepts
        libc.mallopt(trim_threshold, 512 * 2**20)
