"""Adam, Muon and the schedules of the learning rate.

torch.optim.Muon orthogonalises one matrix at a time and always in bf16, which is many times
slower on a processor that only emulates it. This one stacks equal shapes and takes a precision.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from poslab.config import Config
from poslab.model.transformer import Transformer


def warmup_steps(config: Config) -> int:
    share = round((config.optim.warmup_share or 0) * config.train.max_steps)
    return config.optim.warmup_steps or max(1, share)


def peak_rate(config: Config) -> float:
    """Adam's highest rate. Without `optim.lr` it is that of the paper's formula."""
    return config.optim.lr or (config.model.d_model * warmup_steps(config)) ** -0.5


def rate_factor(config: Config, step: int) -> float:
    """The share of the peak rate at `step`, counted from 1."""
    warmup, last = warmup_steps(config), config.train.max_steps
    if config.optim.schedule == "cooldown":
        # Hägele et al. (2024) found 1 − √x better than a straight line.
        start = last - config.cooldown_steps
        return min(1, step / warmup) * (1 - (max(0, step - start) / (last + 1 - start)) ** 0.5)
    if step <= warmup:
        return step / warmup
    if config.optim.schedule == "inverse_sqrt":
        return (warmup / step) ** 0.5
    return (last + 1 - step) / (last + 1 - warmup)


class Optimiser:
    """With `optim.name=muon`, Muon takes the layers' matrices and Adam everything else."""

    def __init__(self, model: Transformer, config: Config, dtype: torch.dtype) -> None:
        settings = config.optim
        layers = [*model.encoder.parameters(), *model.decoder.parameters()]
        matrices = [parameter for parameter in layers if parameter.dim() == 2]
        taken = set(map(id, matrices))
        # No decay here: it would shrink table rows that training never reaches.
        others = [parameter for parameter in model.parameters() if id(parameter) not in taken]
        groups = [{"params": others, "weight_decay": 0.0}]
        # The rates are tensors, because a CUDA graph would freeze a number.
        device = model.embedding.weight.device
        rate = torch.zeros((), dtype=torch.float64 if device.type == "cpu" else None, device=device)
        self._parts: list[tuple[torch.optim.Optimizer, float]] = []
        if settings.name == "muon":
            muon = Muon(matrices, rate.clone(), settings.weight_decay, dtype)
            self._parts.append((muon, settings.muon_lr))
        else:
            groups.append({"params": matrices, "weight_decay": settings.weight_decay})
        adam = torch.optim.AdamW(
            groups, rate, settings.betas, settings.eps, fused=True, capturable=device.type == "cuda"
        )
        self._parts.append((adam, peak_rate(config)))
        first = self._parts[0][0]  # it has the matrices
        self._moments = {
            name: (first if id(parameter) in taken else adam).state[parameter]
            for name, parameter in model.named_parameters()
        }

    def scale_rates(self, factor: float) -> None:
        """Set each rate to this share of its peak."""
        for optimiser, peak in self._parts:
            for group in optimiser.param_groups:
                group["lr"].fill_(peak * factor)

    def step(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            for optimiser, _ in self._parts:
                optimiser.step()

    def state(self) -> dict[str, Tensor]:
        """The moments, as `parameter name/moment name`."""
        return {
            f"{name}/{key}": value
            for name, moments in self._moments.items()
            for key, value in moments.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        """In place. A moment that `state` lacks starts from zero."""
        for entry, value in state.items():
            name, key = entry.split("/")
            self._moments[name].setdefault(key, torch.empty_like(value))
        for entry, moment in self.state().items():
            moment.copy_(state[entry] if entry in state else torch.zeros_like(moment))


_MOMENTUM = 0.95
_ITERATIONS = 5
_A, _B, _C = 3.4445, -4.7750, 2.0315  # the authors' quintic Newton-Schulz step


class Muon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Iterable[nn.Parameter], lr: Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                by_shape[matrix.shape].append(matrix)
            for (rows, columns), matrices in by_shape.items():
                updates = orthogonalise(self._nesterov(matrices).to(self._dtype))
                kept = 1 - group["lr"] * group["weight_decay"]
                size = -group["lr"] * max(1, rows / columns) ** 0.5
                moved = torch.stack(matrices).mul_(kept).addcmul_(updates, size)
                torch._foreach_copy_(matrices, moved.unbind())

    def _nesterov(self, matrices: list[Any]) -> Tensor:
        """Stacked. A GPU takes as long for one small matrix as for all of them."""
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        return torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of each of `matrices` [n, rows, columns] close to 1."""
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x.mT if tall else x
