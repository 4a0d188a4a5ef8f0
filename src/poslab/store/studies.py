"""A study's plan, as it is stored beside its runs."""

from collections.abc import Iterable
from pathlib import Path

from poslab.config.study import Definition
from poslab.errors import PoslabError
from poslab.store.files import (
    read_json,
    validated,
    write_json,
)
from poslab.store.folder import RunFolder, find_runs

_NAME = "study.json"


def definition_file(run: RunFolder) -> Path | None:
    """Runs lie at STUDY/ARM/SEED, or right below STUDY if `run_dir` named each of them."""
    candidates = (folder / _NAME for folder in run.home.path.absolute().parents[:2])
    return next(filter(_is_ours, candidates), None)


def read_definition(path: Path) -> Definition:
    content = read_json(path, "study")
    del content["format_version"]
    return validated(content, Definition, path)


def standing_definition(folder: Path, asked: Definition, runs: Iterable[RunFolder]) -> Definition:
    """The plan of the study in `folder`, once a command has asked for `asked` and for these runs.

    Seeds and levels are only ever added. All else is fixed as soon as a run has its results.
    """
    path, names = folder / _NAME, {arm.name for arm in asked.arms}
    if path.exists() and not _is_ours(path):
        raise PoslabError(f"poslab did not write {path}. Move it, or choose another run_dir.")
    here = find_runs([folder], allow_none=True)
    for run in (run for run in (*here, *runs) if run.status() == "finished"):
        earlier = (file := definition_file(run)) and read_definition(file)
        if earlier and names & {arm.name for arm in earlier.arms}:
            if file and file.parent != folder.absolute():  # its seeds and levels are its own
                fresh = {arm.name: arm for arm in asked.arms}
                own = (
                    fresh.get(a.name, a).model_copy(update={"label": a.label}) for a in earlier.arms
                )
                earlier = earlier.model_copy(update={"arms": tuple(own)})
            return earlier.joined(asked).model_copy(update={"command": asked.command})
    return asked.joined(read_definition(path)) if path.exists() else asked


def store_definition(folder: Path, asked: Definition, runs: Iterable[RunFolder] = ()) -> None:
    definition = standing_definition(folder, asked, runs)
    write_json(folder / _NAME, definition.model_dump(mode="json", exclude_none=True))


def _is_ours(path: Path) -> bool:
    return path.is_file() and b"format_version" in path.read_bytes()
