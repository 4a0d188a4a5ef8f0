"""The run folder. This is the only code that knows its layout, which docs/running.md lists."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from filelock import FileLock, Timeout

from poslab.config import Config, changes, differences, parse_config, share_trunk
from poslab.config.formats import FORMAT_VERSION, migrated, read_yaml
from poslab.errors import PoslabError
from poslab.store.files import (
    read_arrays,
    read_columns,
    read_json,
    remove_partial_files,
    validated,
    write_arrays,
    write_atomically,
    write_json,
)
from poslab.store.results import Environment, Results

_LOCK_PATIENCE = 0.5  # seconds: `is_busy` holds the lock for a moment
# All that a run writes besides its config. The results come first: without them it is unfinished.
_CONTENTS = (
    *("results.json", "failure.json", "metrics.jsonl", "data.json", "scheme.json", "starts.json"),
    *("model.safetensors", "tokenizer.model", "sources.npz", "diagnostics.npz", "attention.npz"),
    *("checkpoints", "counts", "hypotheses", "sets", "evaluations", "wandb"),
)

Status = Literal["finished", "unfinished", "failed", "diverged"]
Arrays = Literal["sources", "diagnostics", "attention"]


class Busy(PoslabError):
    """Another process is writing the run."""


@dataclass(frozen=True)
class _Entry:
    """The path of a file or folder in a run."""

    name: str

    def __get__(self, run: "RunFolder", kind: type) -> Path:
        return run.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path

    metrics = _Entry("metrics.jsonl")
    tokenizer = _Entry("tokenizer.model")
    weights = _Entry("model.safetensors")
    checkpoints = _Entry("checkpoints")
    wandb = _Entry("wandb")
    failure_file = _Entry("failure.json")
    _config = _Entry("config.yaml")
    _results = _Entry("results.json")
    _data = _Entry("data.json")
    _scheme = _Entry("scheme.json")
    _environments = _Entry("starts.json")

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "RunFolder":
        """An existing run."""
        folder = cls(Path(path).expanduser())
        if not folder.path.exists():
            raise PoslabError(f"{path} does not exist. Name a folder that `poslab train` wrote.")
        if not folder.is_run():
            inside = next(_runs_below(folder.path), None)
            fix = f"Try {inside.path}." if inside else "Name a folder that `poslab train` wrote."
            raise PoslabError(f"{path} is not a run: it has no config.yaml from poslab. {fix}")
        return folder

    def is_run(self) -> bool:
        if not self._config.is_file():
            return False
        # Results make it a run even if its config is damaged, so that a report cannot miss it.
        return b"format_version" in self._config.read_bytes() or self._results.exists()

    def evaluation(self, name: str) -> "RunFolder":
        """A later evaluation has the result files of a run, so a report can read it like one."""
        return RunFolder(self.path / "evaluations" / name)

    def evaluations(self) -> list["RunFolder"]:
        return list(_runs_below(self.path / "evaluations"))

    def budget(self, steps: int) -> "RunFolder":
        """A run's folder holds its longest budget. Each shorter one is a whole run inside it."""
        return RunFolder(self.home.path / "budgets" / str(steps))

    @property
    def home(self) -> "RunFolder":
        """The folder of the longest budget."""
        if self.path.parent.name == "budgets" and RunFolder(self.path.parents[1]).is_run():
            return RunFolder(self.path.parents[1])
        return self

    def with_budgets(self) -> list["RunFolder"]:
        """This run, and its shorter budgets."""
        if not (shorter := list(_runs_below(self.path / "budgets"))):
            return [self]
        # After a kill in `_move_aside`, a budget is in both places.
        return (
            shorter if self.budget(self.config().train.max_steps) in shorter else [self, *shorter]
        )

    def place_of(self, config: Config) -> "RunFolder":
        """Here, unless this folder belongs to a longer budget of that run."""
        steps = config.train.max_steps
        if self.budget(steps).is_run():
            return self.budget(steps)
        if self.is_run() and self._has_work() and share_trunk(stored := self.config(), config):
            return self.budget(steps) if stored.train.max_steps > steps else self
        return self

    def holds_less_than(self, config: Config) -> bool:
        """Whether this is that run at a shorter budget."""
        stored = self.config() if self.is_run() else config
        return stored.train.max_steps < config.train.max_steps and share_trunk(stored, config)

    def _move_aside(self) -> None:
        """Make room for a longer budget. At any moment, one of the two places has the whole run."""
        kept = self.budget(self.config().train.max_steps).path
        present = [name for name in _CONTENTS if (self.path / name).exists()]
        if present and not kept.exists():
            aside = kept.with_name(f".{kept.name}")
            shutil.rmtree(aside, ignore_errors=True)
            for name in [self._config.name, *present]:
                _copy(self.path / name, aside / name)
            aside.rename(kept)
        for path in (self.path / name for name in present):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def take_trunk_record(self, other: "RunFolder") -> None:
        """Take over the log of the steps that `other` trained, and what trained them."""
        for path in (other.metrics, other._environments):
            if path.exists():
                _copy(path, self.path / path.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(timeout=_LOCK_PATIENCE)
        except Timeout:
            raise Busy(
                f"Another process is writing {self.path}. Wait for it, or choose another run_dir."
            ) from None
        with held:
            for part in (".", "checkpoints", "counts", "hypotheses", "sets"):
                remove_partial_files(self.path / part)
            yield

    def is_busy(self) -> bool:
        """Whether a process is writing this run. In a folder that is not ours to write: no."""
        path = self.path / ".lock"
        if not os.access(path, os.W_OK):
            return False
        try:
            with FileLock(path, timeout=0):
                return False
        except Timeout:
            return True

    def status(self) -> Status:
        if self._results.exists():
            return "finished"
        return self.failure()["status"] if self.failure_file.exists() else "unfinished"

    def _has_work(self) -> bool:
        """Whether taking the folder over would lose anything."""
        traces = (self._results, self.weights, self.checkpoints, self.path / "budgets")
        return any(path.exists() for path in traces) or self.status() == "diverged"

    def check_config(self, config: Config) -> None:
        """Refuse a folder that holds another run, or files that a run would overwrite."""
        if not self.is_run():
            ours = (self._config, self._results, self.metrics, self.weights, self.tokenizer)
            if taken := [
                path.name for path in (*ours, self._data, self.checkpoints) if path.exists()
            ]:
                raise PoslabError(
                    f"{self.path} is not a run, but has {', '.join(taken)}. Choose another run_dir."
                )
            return
        changed = changes(stored := self.config(), config)
        if changed and self._has_work() and not self.holds_less_than(config):
            listed = ", ".join(
                f"{key} ({old} against {new})" for key, (old, new) in changed.items()
            )
            raise PoslabError(
                f"{self.path} holds a run with other settings: {listed}. Choose another run_dir, "
                f"or delete that folder.{_way_on(stored, config)}"
            )

    def fingerprints(self) -> dict[str, str] | None:
        """Of the data that the run was trained on, if it has begun."""
        if self._has_work() and self._data.exists():
            return read_json(self._data).get("fingerprints", {})
        return self.results().fingerprints if self._results.exists() else None

    def check_data(self, config: Config, fingerprints: dict[str, str]) -> None:
        """Refuse to go on with, or to reuse, a run whose corpus has changed since."""
        if changed := differences(self.fingerprints() or fingerprints, fingerprints):
            raise PoslabError(
                f"The data has changed since {self.path} was trained: {', '.join(changed)}. "
                f"Choose another run_dir, or delete that folder.{_way_on(self.config(), config)}"
            )

    def claim(self, config: Config) -> None:
        """Make this the folder of `config`. The caller holds the lock."""
        self.check_config(config)
        if longer := self.holds_less_than(config):
            self._move_aside()
        if longer or not self._has_work():
            self.write_config(config)

    def config(self) -> Config:
        settings = migrated(read_yaml(self._config).content, "config", self._config)
        del settings["format_version"]
        try:
            return parse_config(settings)
        except PoslabError as error:
            raise PoslabError(f"{self._config}: {error}") from None

    def write_config(self, config: Config) -> None:
        # Without run_dir, so that the folder can be moved and the file reused as an experiment.
        settings = {
            "format_version": FORMAT_VERSION,
            **config.model_dump(mode="json"),
            "run_dir": None,
        }
        write_atomically(
            self._config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        )

    def write_data(self, summary: dict[str, Any], fingerprints: dict[str, str]) -> None:
        write_json(self._data, {"fingerprints": fingerprints, **summary})

    def scheme_code(self) -> dict[str, str]:
        """The fingerprint of each class of the scheme that trained the run."""
        recorded = self._scheme.exists() and self._has_work()
        return read_json(self._scheme, "scheme").get("code", {}) if recorded else {}

    def write_scheme_code(self, fingerprints: dict[str, str]) -> None:
        write_json(self._scheme, {"code": fingerprints})

    def environments(self) -> list[Environment]:
        """The code and machines that trained the steps in the checkpoints, each once."""
        path = self._environments
        if not path.exists() or not any(self.checkpoints.glob("step-*.safetensors")):
            return []
        return [validated(entry, Environment, path) for entry in read_json(path).get("starts", [])]

    def record_start(self, environment: Environment) -> list[Environment]:
        """Note this start, and return the other environments that trained earlier steps."""
        others = [other for other in self.environments() if other != environment]
        write_json(self._environments, {"starts": [e.plain() for e in [*others, environment]]})
        return others

    def results(self) -> Results:
        if not self._results.exists():
            raise PoslabError(
                f"{self.path} has no results: it is {self.status()}. Repeat its training command."
            )
        return validated(read_json(self._results, "results"), Results, self._results)

    def write_results(self, results: Results) -> None:
        """Its presence marks a finished run, so every other file is written before it."""
        write_json(self._results, results.plain() | {"format_version": FORMAT_VERSION})

    def clear_results(self) -> None:
        self._results.unlink(missing_ok=True)

    def result_files(self) -> list[Path]:
        """What a report needs besides the config. results.json comes last."""
        arrays = [self.path / "diagnostics.npz", self.path / "attention.npz"]
        files = [
            self.metrics,
            self._scheme,
            *self.path.glob("counts/*.npz"),
            *arrays,
            self._results,
        ]
        return [path for path in files if path.exists()]

    def take_results(self, other: "RunFolder", config: Config) -> None:
        """Become a copy of `other` that a report can read, and that stores `config`."""
        self.claim(config)
        self.write_config(config)
        if other.status() in ("failed", "diverged"):  # its message and traceback may name paths
            self.write_failure(other.status(), "", "")
        for path in other.result_files():
            write_atomically(self.path / path.relative_to(other.path), path.read_bytes())

    def failure(self) -> dict[str, Any]:
        return read_json(self.failure_file)

    def write_failure(self, status: Status, message: str, details: str) -> None:
        write_json(self.failure_file, {"status": status, "message": message, "details": details})

    def clear_failure(self) -> None:
        self.failure_file.unlink(missing_ok=True)

    def _set_files(self, name: str) -> list[Path]:
        return [self.path / "sets" / f"{name}.{side}.txt" for side in ("source", "reference")]

    def hypotheses(self, name: str) -> Path:
        return self.path / "hypotheses" / f"{name}.txt"

    def write_texts(
        self, name: str, sources: list[str], references: list[str], hypotheses: list[str]
    ) -> None:
        paths = [*self._set_files(name), self.hypotheses(name)]
        for path, lines in zip(paths, (sources, references, hypotheses), strict=True):
            write_atomically(path, "".join(f"{line}\n" for line in lines))

    def texts(self, name: str) -> list[tuple[str, ...]]:
        """Source, reference and hypothesis of each sentence, if the folder still has them."""
        paths = [*self._set_files(name), self.hypotheses(name)]
        return read_columns(paths) if all(path.exists() for path in paths) else []

    def pairs(self, name: str) -> list[tuple[str, str]]:
        return [(source, reference) for source, reference in read_columns(self._set_files(name))]

    def counts(self, name: str) -> dict[str, np.ndarray]:
        return read_arrays(self.path / "counts" / f"{name}.npz")

    def write_counts(self, name: str, counts: dict[str, np.ndarray]) -> None:
        write_arrays(self.path / "counts" / f"{name}.npz", counts)

    def arrays(self, name: Arrays) -> dict[str, np.ndarray]:
        """Empty if the run has no such file."""
        return read_arrays(path) if (path := self.path / f"{name}.npz").exists() else {}

    def write_arrays(self, name: Arrays, arrays: dict[str, np.ndarray]) -> None:
        write_arrays(self.path / f"{name}.npz", arrays)


def _way_on(stored: Config, asked: Config) -> str:
    """The overrides that make `asked` the stored run, if the two have the same model and corpus."""
    values = {key: old for key, (old, _) in changes(stored, asked).items()}
    if not all(key.startswith(("optim.", "train.", "eval.")) for key in values):
        return ""
    if stored.data.keep_evaluated_sources != asked.data.keep_evaluated_sources:
        values["data.keep_evaluated_sources"] = stored.data.keep_evaluated_sources
    texts = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in values.items()
        if value is not None or not key.startswith("optim.warmup")  # the other one clears it
    ]
    return f" To go on with that run instead, add: {' '.join(texts)}" if texts else ""


def _copy(source: Path, to: Path) -> None:
    """A copy that a power cut does not lose."""
    if source.is_symlink():
        to.parent.mkdir(parents=True, exist_ok=True)
        to.symlink_to(source.readlink())
    elif source.is_dir():
        for child in source.iterdir():
            _copy(child, to / child.name)
    else:
        write_atomically(to, source.read_bytes())


def find_runs(paths: Iterable[str | os.PathLike[str]], allow_none: bool = False) -> list[RunFolder]:
    """Each run at or below `paths`, once."""
    found: dict[Path, RunFolder] = {}
    for path in paths:
        below = list(_runs_below(Path(path).expanduser()))
        for folder in below or ([] if allow_none else [RunFolder.open(path)]):
            found.setdefault(folder.path.resolve(), folder)
    return list(found.values())


def _runs_below(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[RunFolder]:
    if (folder := RunFolder(path)).is_run():
        yield from folder.with_budgets()
    elif path.is_dir() and path.resolve() not in above:  # links may form a loop
        for child in sorted(path.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _runs_below(child, above | {path.resolve()})
