"""What a position scheme is: a module with three optional hooks."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor, nn


@dataclass(frozen=True)
class Shape:
    """The sizes of the model that a scheme is built for."""

    d_model: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    # The most positions that training uses on each side.
    longest_source: int
    longest_target: int

    @property
    def d_head(self) -> int:
        return self.d_model // self.heads


class Site(NamedTuple):
    """Where in the model a hook is called."""

    side: Literal["encoder", "decoder"]
    layer: int
    source_lengths: Tensor  # [batch], end-of-sentence token included


class PositionScheme(nn.Module):
    """Gives no position information, which makes it the `none` control. Override any hook.

    Positions count from 0. While decoding, a hook sees only the newest position, so it must go
    by the positions that it is given and never by a tensor's length. The attention hooks apply
    to self-attention: source and target positions have no common axis.
    """

    #: The most positions that the scheme can serve, if it has a limit.
    max_positions: int | None = None

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def embed(self, positions: Tensor, site: Site) -> Tensor | None:
        """Vectors to add to the tokens at `positions` [T]: [T, d] or [batch, T, d]."""
        return None

    def transform(self, x: Tensor, positions: Tensor, site: Site) -> Tensor:
        """Change the queries or keys `x` [batch, heads, T, d_head] at `positions` [T]."""
        return x

    def bias(
        self, queries: Tensor, query_positions: Tensor, key_positions: Tensor, site: Site
    ) -> Tensor | None:
        """A term for the scaled attention scores, broadcastable to [batch, heads, Tq, Tk]."""
        return None
