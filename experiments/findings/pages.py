"""The pages that quote results, and their figures, from the templates beside this file."""

import re
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from experiments.findings import evidence, pictures, published
from experiments.findings.ladder import Ladder
from poslab import PoslabError
from poslab.report.load import load
from poslab.report.views import with_span
from poslab.store.files import write_atomically

_README_PART = re.compile(r"(?s)(?<=<!-- make findings -->\n).*?(?=<!-- end of findings -->)")
_FIGURES, _RESULTS = Path("docs/figures"), Path("experiments/results")


@dataclass(frozen=True)
class Pages:
    root: Path
    texts: dict[Path, str] = field(default_factory=dict)  # by their paths below `root`
    figures: dict[Path, Figure] = field(default_factory=dict)
    # The levels of those that are quoted.
    studies: dict[str, list[evidence.Evidence]] = field(default_factory=dict)

    @classmethod
    def build(cls, root: Path) -> "Pages":
        pages = cls(root)
        readme = (root / "README.md").read_text("utf-8")
        if not _README_PART.search(readme):
            raise PoslabError(f"{root / 'README.md'} has lost its <!-- make findings --> marks.")
        environment = pages._environment()
        pages.texts[Path("docs/findings.md")] = environment.get_template(
            "findings.md.jinja"
        ).render()
        part = environment.get_template("readme.md.jinja")
        pages.texts[Path("README.md")] = _README_PART.sub(lambda _: part.render(), readme)
        return pages

    def write(self) -> None:
        for path, text in self.texts.items():
            write_atomically(self.root / path, text)
        for path, figure in self.figures.items():
            pictures.save(figure, self.root / path)

    def outdated(self) -> list[Path]:
        """The files that do not show what the results hold."""
        texts = [
            path
            for path, text in self.texts.items()
            if not (self.root / path).exists() or (self.root / path).read_text("utf-8") != text
        ]
        return texts + [
            path
            for path, figure in self.figures.items()
            if pictures.stored_digest(self.root / path) != pictures.digest(figure)
        ]

    def _environment(self) -> jinja2.Environment:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.globals.update(
            study=self._study,
            ladder=cache(lambda name: Ladder(self._levels(name))),
            published=lambda: published.read_models(self.root),
            figure=self._add_figure,
            bleu_and_length=pictures.bleu_and_length,
            ranking=pictures.ranking,
            gap_by_budget=pictures.gap_by_budget,
            by_norm_ratio=pictures.by_norm_ratio,
            requires=evidence.requires,
        )
        environment.filters.update(
            fixed=evidence.fixed,
            signed=evidence.signed,
            interval=evidence.interval,
            span=partial(with_span, digits=1),
            thousands="{:,}".format,
        )
        return environment

    def _study(self, name: str, level: int = -1) -> evidence.Evidence:
        if name not in self.studies:
            self.studies[name] = self._levels(name)
        return self.studies[name][level]

    def _levels(self, name: str) -> list[evidence.Evidence]:
        return list(map(evidence.Evidence, load([self.root / _RESULTS / name])))

    def _add_figure(self, name: str, figure: Figure) -> str:
        """Keep the figure for writing, and return its path from docs/."""
        path = _FIGURES / f"{name}.png"
        self.figures[path] = figure
        return path.relative_to("docs").as_posix()
