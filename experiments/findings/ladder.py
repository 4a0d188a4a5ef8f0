"""A published study over several budgets, in the forms that the pages quote."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from experiments.findings.evidence import Evidence
from poslab.config.study import BUDGET
from poslab.report.effects import Finding
from poslab.report.lengths import main_effect_by_length
from poslab.report.levels import last_doubling
from poslab.report.load import load
from poslab.report.statistics import Effect


def read_budgets(folder: Path) -> dict[int, Evidence]:
    return {int(study.level[BUDGET]): Evidence(study) for study in load([folder])}


class Ladder:
    """Its budgets are those at which both arms of the main contrast have results."""

    def __init__(self, folder: Path) -> None:
        self.budgets: dict[int, Evidence] = {}
        self.main: dict[int, Finding] = {}
        for steps, evidence in read_budgets(folder).items():
            for finding in evidence.findings.values():
                if finding.contrast.main and finding.effect.seeds:
                    self.budgets[steps], self.main[steps] = evidence, finding
        self.first, self.last = min(self.budgets), max(self.budgets)
        self.top = self.budgets[self.last]
        self.seeds = self.top.seeds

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
