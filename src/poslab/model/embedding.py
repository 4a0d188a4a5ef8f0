"""The input of both stacks: h = √d · e + PE."""

import torch
from torch import Tensor, nn

from poslab.config import ModelConfig, ScalingConfig


class Embedding(nn.Module):
    """One matrix serves the source, the target and the output layer."""

    def __init__(self, vocab_size: int, config: ModelConfig, scaling: ScalingConfig) -> None:
        super().__init__()
        self.scale = config.d_model**scaling.exponent
        self.weight = nn.Parameter(torch.empty(vocab_size, config.d_model))
        if config.token_init == "xavier":
            nn.init.xavier_uniform_(self.weight)
        else:
            nn.init.normal_(self.weight, std=config.token_init_std or config.d_model**-0.5)

    def forward(self, tokens: Tensor, position_vectors: Tensor | None) -> Tensor:
        h = self.scale * nn.functional.embedding(tokens, self.weight)  # [batch, T, d]
        return h if position_vectors is None else h + position_vectors.to(h.dtype)
