"""The control of the study `rare_rows`: a learned table without rarely trained rows."""

from torch import Tensor

from poslab.model.positions.base import Site
from poslab.model.positions.learned import Learned

LAP = 32


class Laps(Learned):
    """Later positions use the first `LAP` rows again, plus one row that marks their lap.

    Up to `LAP` it is the plain table. Past it, every position still has a vector of its own.
    """

    def vectors(self, positions: Tensor, site: Site) -> Tensor:
        lap = positions // LAP
        marks = super().vectors(LAP + lap, site) * (lap > 0).unsqueeze(-1)
        return super().vectors(positions % LAP, site) + marks
