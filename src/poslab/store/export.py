"""Copying what a report needs: no weights, no corpus text and no local paths."""

from pathlib import Path

from poslab.config import with_overrides
from poslab.store.definition import definition_file, read_definition, store_definition
from poslab.store.files import read_arrays, write_arrays_tightly, write_atomically
from poslab.store.folder import RunFolder, find_runs

_LOCAL_KEYS = (
    "data.path",
    "data.train",
    "data.val",
    "data.test",
    "data.cache_dir",
    "data.origin",
    "wandb.entity",
    "wandb.project",
)


def export_runs(source: Path, destination: Path) -> None:
    runs = find_runs([source])
    for run in runs:
        for folder in (run, *run.evaluations()):
            _export(folder, RunFolder(destination / folder.path.relative_to(source)))
    for path in set(filter(None, map(definition_file, runs))):
        if path.is_relative_to(source.absolute()):
            below = path.parent.relative_to(source.absolute())
            store_definition(destination / below, read_definition(path))


def _export(run: RunFolder, to: RunFolder) -> None:
    to.check_config(run.config())
    to.write_config(
        with_overrides(run.config(), dict.fromkeys(_LOCAL_KEYS) | {"output_dir": "runs"})
    )
    if run.status() in ("failed", "diverged"):  # its message and traceback may name paths
        to.write_failure(run.status(), "", "")
    for path in run.result_files():
        copy = to.path / path.relative_to(run.path)
        if path.suffix == ".npz":
            write_arrays_tightly(copy, read_arrays(path))
        else:
            write_atomically(copy, path.read_bytes())
