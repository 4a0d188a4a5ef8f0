"""Rotary positions (Su et al. 2021)."""

from typing import Annotated

import torch
from pydantic import Field, validate_call
from torch import Tensor

from poslab.errors import PoslabError
from poslab.model.positions.base import PositionScheme, Shape, Site


class Rotary(PositionScheme):
    """Turns the pair (2i, 2i+1) of each query and key by the angle p / base^(2i/d_head)."""

    @validate_call
    def __init__(self, shape: Shape, base: Annotated[float, Field(gt=1)] = 10_000.0) -> None:
        super().__init__(shape)
        if shape.d_head % 2:
            raise PoslabError(
                f"RoPE needs an even model.d_model / model.heads, not {shape.d_head}."
            )
        self.base = base

    def transform(self, x: Tensor, positions: Tensor, site: Site) -> Tensor:
        pairs = self.shape.d_head // 2
        i = torch.arange(pairs, dtype=torch.float64, device=x.device)
        angles = positions[:, None] * self.base ** (-i / pairs)
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        points = torch.view_as_complex(wide.unflatten(-1, (pairs, 2)))
        turns = torch.polar(torch.ones_like(angles), angles).to(points.dtype)
        return torch.view_as_real(points * turns).flatten(-2).to(x.dtype)
