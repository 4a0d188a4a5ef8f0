"""Copy the files of runs that a report reads: no weights, corpus text or local paths."""

import argparse
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np

from poslab import PoslabError
from poslab.config import with_overrides
from poslab.store.files import Record, read_arrays, read_metrics, write_atomically
from poslab.store.folder import RunFolder, find_runs
from poslab.store.studies import definition_file, read_definition, store_definition

_LOCAL_KEYS = (
    *("data.path", "data.train", "data.val", "data.test", "data.cache_dir", "data.origin"),
    *("wandb.entity", "wandb.project"),
)
_MOST_POINTS = 40


def export_runs(source: Path, destination: Path, small: bool = False) -> None:
    runs = [run for run in find_runs([source]) if not (small and run.status() == "unfinished")]
    # Longest first, so that the copy moves an outgrown budget aside before that is renewed.
    for run in sorted(runs, key=lambda run: len(run.path.parts)):
        for folder in (run, *run.evaluations()):
            _export(folder, RunFolder(destination / folder.path.relative_to(source)), small)
    for path in set(filter(None, map(definition_file, runs))):
        if path.is_relative_to(source.absolute()):
            plan = read_definition(path).model_copy(update={"command": None})  # it may hold paths
            store_definition(destination / path.parent.relative_to(source.absolute()), plan)


def _export(run: RunFolder, to: RunFolder, small: bool) -> None:
    config = run.config()
    to.take_results(
        run, with_overrides(config, dict.fromkeys(_LOCAL_KEYS) | {"output_dir": "runs"})
    )
    left_out = {"chrf", "loss"} - {config.study.measure} if small else set()
    if config.train.validation_only:  # rates are chosen by the loss on some validation pairs
        left_out.discard("loss")
    for path in (path for path in to.result_files() if path.suffix == ".npz"):
        # A report takes the joined sets from results.json, and draws one seed's attention.
        if small and (path.match("joined?.npz") or (path.stem == "attention" and config.seed > 1)):
            path.unlink()
            continue
        arrays = {key: array for key, array in read_arrays(path).items() if key not in left_out}
        write_atomically(path, _packed(arrays))
    if small and (records := read_metrics(to.metrics)):
        kept = thinned(records, config.train.max_steps, config.train.log_every)
        write_atomically(to.metrics, "".join(f"{json.dumps(record)}\n" for record in kept))


def _packed(arrays: dict[str, np.ndarray]) -> bytes:
    """An .npz file with LZMA, in which per-sentence counts take about 60% of the usual room."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_LZMA) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def thinned(records: list[Record], steps: int, stride: int) -> list[Record]:
    """Evenly spaced steps, the same for all seeds. Reports need the others that stay."""
    while steps > _MOST_POINTS * stride:
        stride *= 2
    peak = max(records, key=lambda record: record.get("train/lr", 0))
    return [
        record
        for record in records
        if record["step"] % stride == 0
        or record["step"] in (steps, peak["step"])
        or "val/loss" in record
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument(
        "--small",
        action="store_true",
        help="leave out unfinished runs, most logged steps, and arrays that no verdict needs",
    )
    arguments = parser.parse_args()
    try:
        export_runs(arguments.runs, arguments.destination, arguments.small)
    except (PoslabError, OSError) as error:
        sys.exit(f"error: {error}")
