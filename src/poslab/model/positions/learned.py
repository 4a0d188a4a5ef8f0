"""A learned table with one row per position (Gehring et al. 2017; row (E) of the paper)."""

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from poslab.model.positions.base import PositionScheme, Shape, Site


class Learned(PositionScheme):
    """Rows past the longest training sentence get no gradient and keep their initial values."""

    @validate_call
    def __init__(
        self,
        shape: Shape,
        max_positions: PositiveInt = 512,
        init_std: PositiveFloat | None = None,
        shared: bool = True,
    ) -> None:
        super().__init__(shape)
        self.max_positions = max_positions
        std = init_std or shape.d_model**-0.5
        self.tables = nn.ParameterList(
            torch.randn(max_positions, shape.d_model) * std for _ in range(1 if shared else 2)
        )

    def embed(self, positions: Tensor, site: Site) -> Tensor:
        table = self.tables[0 if site.side == "encoder" else -1]
        return nn.functional.embedding(positions, table)
