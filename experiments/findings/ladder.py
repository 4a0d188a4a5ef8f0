"""A published study over several budgets, in the forms that the pages quote."""

from functools import cached_property
from typing import Any

import numpy as np

from experiments.findings.evidence import Evidence
from poslab.config.study import BUDGET
from poslab.report.effects import Finding
from poslab.report.lengths import main_effect_by_length
from poslab.report.levels import last_doubling
from poslab.report.statistics import Effect


class Ladder:
    """Its budgets are those at which both arms of the main contrast have results."""

    def __init__(self, levels: list[Evidence]) -> None:
        self.budgets: dict[int, Evidence] = {}
        self.main: dict[int, Finding] = {}
        for evidence in levels:
            steps = int(evidence.study.level[BUDGET])
            if (finding := evidence.main) is not None:
                self.budgets[steps], self.main[steps] = evidence, finding
        self.first, self.last = min(self.budgets), max(self.budgets)
        self.top = self.budgets[self.last]
        self.seeds = self.top.seeds

    @property
    def whole(self) -> Evidence:
        """The largest budget that has all its planned runs."""
        return [evidence for evidence in self.budgets.values() if evidence.is_whole][-1]

    @property
    def always_behind(self) -> bool:
        """Whether the main contrast is negative in each seed at each budget."""
        return all((finding.by_seed < 0).all() for finding in self.main.values())

    @property
    def ends_by_length(self) -> dict[str, Effect]:
        """The last budget's main contrast in the first and last buckets that can be judged."""
        buckets, found = self.top.by_length.buckets, main_effect_by_length(self.top.by_length)
        assert found is not None
        ends = np.flatnonzero(~buckets.too_small)[[0, -1]]
        return {buckets.labels[end]: found[1][end] for end in ends}

    @cached_property
    def doubling(self) -> dict[str, Any]:
        """What the last doubling moved, as in summary.json."""
        levels = [evidence.study for evidence in self.budgets.values()]
        found = last_doubling(levels, self.top.study, self.main[self.last])
        assert found is not None
        return found.summary
