"""Windows in self-attention, and in cross-attention a window that moves along the source.

docs/schemes.md has the reasons and the earlier work.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, validate_call
from torch import Tensor, nn

from poslab.data.tokens import EncodedPairs
from poslab.kernels.moving_window import Movement, moving_window
from poslab.model.positions.base import Attention, PositionScheme, Shape, Site

_HIDDEN = -1e4  # not −inf: the window of a padded query may hold no real key
_FADED = 20  # this many times `edge` outside the window, a score has lost 200


class Diagonal(PositionScheme):
    """No layer sees an absolute position or a long distance, so a long input shows nothing new.

    Self-attention gets a learned bias for each layer, head and offset within ±`window`, and sees
    nothing beyond. Cross-attention gets the same within ±`cross_window` of a centre, beyond which
    its weights fade like a Gaussian of width `edge`. Each layer's centre starts at 0. After each
    target token it moves the share `follow` of the way to the mean position that the layer
    attended to, and then on by ρ, the training data's ratio of source to target length. It stops
    at the source's last position. With `guard_end`, the search may not end a translation before
    that position is within some layer's window.

    As in `T5Bias`, the tables are multiplied by √d so that a short run can learn them.
    """

    test_time_settings = ("edge", "follow", "guard_end")
    ratio: Tensor

    @validate_call
    def __init__(
        self,
        shape: Shape,
        window: PositiveInt = 8,
        cross_window: PositiveInt | None = 6,
        edge: NonNegativeFloat = 0.5,
        follow: Annotated[float, Field(ge=0, le=1)] = 0.3,
        guard_end: bool = True,
    ) -> None:
        super().__init__(shape)
        self.window, self.cross_window = window, cross_window
        self.edge, self.follow, self.guard_end = edge, follow, guard_end
        self.gain = shape.d_model**0.5
        layers = shape.encoder_layers + shape.decoder_layers
        self.tables = nn.Parameter(torch.randn(layers, 2 * window + 1, shape.heads) / self.gain)
        if cross_window is not None:
            size = (shape.decoder_layers, shape.heads, 2 * cross_window + 1)
            self.cross_tables = nn.Parameter(torch.zeros(size))
        self.register_buffer("ratio", torch.ones(()))

    def learn_from_data(self, pairs: EncodedPairs) -> None:
        self.ratio.fill_(pairs.length_ratio)

    def bias(
        self, queries: Tensor, query_positions: Tensor, key_positions: Tensor, site: Site
    ) -> Tensor:
        table = self.tables[site.layer + (site.side == "decoder") * self.shape.encoder_layers]
        offsets = key_positions - query_positions[:, None]
        rows = offsets.clamp(-self.window, self.window) + self.window
        biases = nn.functional.embedding(rows, self.gain * table).permute(2, 0, 1)
        return biases.masked_fill(offsets.abs() > self.window, _HIDDEN).contiguous()

    def cross_attention_bias(self, attention: Attention) -> Tensor | None:
        if self.cross_window is None:
            return None
        table = self.gain * self.cross_tables[attention.site.layer]
        name, last = f"centre {attention.site.layer}", attention.site.source_lengths - 1.0
        centre = attention.state.get(name, torch.zeros_like(last))
        with torch.no_grad():
            scores = attention.scores()
        movement = Movement(attention.first_key, self.edge, self.follow, self.ratio, _HIDDEN)
        bias, attention.state[name] = moving_window(table, scores, centre, last, movement)
        return bias

    def self_attention_reach(self, side: Literal["encoder", "decoder"]) -> int:
        return self.window

    def cross_attention_span(self, state: dict[str, Tensor], site: Site) -> slice | None:
        if self.cross_window is None or (centres := state.get(f"centre {site.layer}")) is None:
            return None
        reach = self.cross_window + _FADED * self.edge
        low, high = torch.stack(centres.nan_to_num().aminmax()).tolist()
        return slice(max(0, int(low - reach)), int(high + reach) + 2)

    def may_end(self, state: dict[str, Tensor], site: Site) -> Tensor | None:
        if self.cross_window is None or not self.guard_end:
            return None
        centres = [state[f"centre {layer}"] for layer in range(self.shape.decoder_layers)]
        return torch.stack(centres).amax(0) + self.cross_window >= site.source_lengths - 1
