"""RoPE in cross-attention too, after length-aware RoPE (LARoPE, Kim et al. 2025)."""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, validate_call
from torch import Tensor

from poslab.data.tokens import EncodedPairs
from poslab.model.positions.base import Shape, Site
from poslab.model.positions.rope import Rotary


class CrossRotary(Rotary):
    """Self-attention has plain RoPE. In cross-attention, the diagonal has the offset 0.

    Key j stands at j, and query t at ρ · t, with the training data's ratio ρ of source to target
    length. With `gamma`, both are multiplied by γ / S for a source of S tokens. That is the paper's
    γ · j / S and γ · t / T, with S / ρ for the target's unknown length T. It is not the default,
    because it puts a long source's neighbours closer together than any were in training.
    """

    test_time_settings = ("base",)
    ratio: Tensor

    @validate_call
    def __init__(
        self,
        shape: Shape,
        base: Annotated[float, Field(gt=1)] = 10_000.0,
        gamma: PositiveFloat | None = None,
    ) -> None:
        super().__init__(shape, base)
        self.gamma = gamma
        self.register_buffer("ratio", torch.ones(()))

    def learn_from_data(self, pairs: EncodedPairs) -> None:
        self.ratio.fill_(pairs.length_ratio)

    def transform_cross_queries(self, x: Tensor, positions: Tensor, site: Site) -> Tensor:
        return self.transform_cross_keys(x, self.ratio * positions, site)

    def transform_cross_keys(self, x: Tensor, positions: Tensor, site: Site) -> Tensor:
        if self.gamma is not None:
            positions = self.gamma * positions / site.source_lengths.view(-1, 1, 1)
        return self.transform(x, positions, site)
