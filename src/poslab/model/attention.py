"""Multi-head attention. It calls the position hooks without knowing the scheme."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from poslab.kernels.attention import attend
from poslab.model.positions import PositionScheme, Site


@dataclass
class KeyValues:
    """Keys and values, each [rows, heads, T, d_head]."""

    keys: Tensor
    values: Tensor

    def select(self, rows: Tensor) -> "KeyValues":
        return KeyValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))


@dataclass(frozen=True)
class Context:
    """What every layer of a stack needs to know about the batch."""

    scheme: PositionScheme
    positions: Tensor  # [Tq], of the tokens being computed
    key_positions: Tensor  # [Tk], which also covers the cached ones
    source_mask: Tensor  # [sentences, 1, 1, S]: 0 at real tokens, -inf at padding


class SelfAttention(nn.Module):
    def __init__(self, d_model: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(d_model, 3 * d_model)
        self.output = nn.Linear(d_model, d_model)

    def forward(
        self, x: Tensor, context: Context, site: Site, past: KeyValues | None = None
    ) -> tuple[Tensor, KeyValues]:
        """Attend over `past` and `x` [batch, T, d], and return the extended cache too."""
        queries, keys, values, mask, causal = self.prepare(x, context, site, past)
        mixed = attend(queries, keys, values, mask, causal)
        return self.output(mixed.transpose(1, 2).flatten(2)), KeyValues(keys, values)

    def prepare(
        self, x: Tensor, context: Context, site: Site, past: KeyValues | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None, bool]:
        """The arguments of `attend`."""
        scheme, positions = context.scheme, context.positions
        queries, keys, values = _split_heads(self.project(x), 3, self.heads)
        queries = scheme.transform(queries, positions, site)
        keys = scheme.transform(keys, positions, site)
        if past is not None:
            keys, values = torch.cat([past.keys, keys], 2), torch.cat([past.values, values], 2)

        mask = scheme.bias(queries, positions, context.key_positions, site)
        causal = False
        if site.side == "encoder":
            mask = context.source_mask if mask is None else mask + context.source_mask
        elif mask is None and past is None:
            causal = True
        elif len(positions) > 1:
            future = context.key_positions > positions[:, None]
            mask = torch.where(future, -torch.inf, 0.0 if mask is None else mask)
        return queries, keys, values, mask, causal


class CrossAttention(nn.Module):
    def __init__(self, d_model: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(d_model, d_model)
        self.project = nn.Linear(d_model, 2 * d_model)
        self.output = nn.Linear(d_model, d_model)

    def read(self, memory: Tensor) -> KeyValues:
        """Project the encoder's output [sentences, S, d], once for all decoding steps."""
        return KeyValues(*_split_heads(self.project(memory), 2, self.heads))

    def forward(self, x: Tensor, source: KeyValues, mask: Tensor) -> Tensor:
        # The beams of a sentence become extra queries, so its keys are never copied per beam.
        by_sentence = x.reshape(len(source.keys), -1, x.size(-1))
        (queries,) = _split_heads(self.query(by_sentence), 1, self.heads)
        mixed = attend(queries, source.keys, source.values, mask, causal=False)
        return self.output(mixed.transpose(1, 2).reshape(x.shape))


def _split_heads(x: Tensor, parts: int, heads: int) -> list[Tensor]:
    """[batch, T, parts · d] as `parts` views of [batch, heads, T, d_head]."""
    pieces = x.chunk(parts, -1) if parts > 1 else (x,)
    return [piece.unflatten(-1, (heads, -1)).transpose(1, 2) for piece in pieces]
