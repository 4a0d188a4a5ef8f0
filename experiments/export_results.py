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
from poslab.config.study import BUDGET, without_keys
from poslab.evaluation.measures import AT_PAPERS_PENALTY
from poslab.store.files import Record, read_arrays, read_metrics, write_atomically
from poslab.store.folder import RunFolder, find_runs
from poslab.store.studies import definition_file, read_definition, store_definition

_LOCAL_KEYS = (
    *("data.path", "data.train", "data.val", "data.test", "data.cache_dir", "data.origin"),
    *("wandb.entity", "wandb.project"),
)
_MOST_POINTS = 40
_CURVE_DIGITS = 5
# BLEU's columns are the two lengths, four numbers of matches and four of n-grams. Each is close to
# the one that it is paired with here.
_NEAR = {0: 2, 1: 0, 2: 3, 3: 4, 4: 5, 6: 0, 7: 6, 8: 7, 9: 8}


def export_runs(source: Path, destination: Path, small: bool = False) -> None:
    runs = [run for run in find_runs([source]) if not (small and run.status() == "unfinished")]
    # Longest first, so that the copy moves an outgrown budget aside before that is renewed.
    for run in sorted(runs, key=lambda run: len(run.path.parts)):
        for folder in (run, *run.evaluations()):
            _export(folder, RunFolder(destination / folder.path.relative_to(source)), small)
        if small and _is_below_its_last_budget(run):  # a report draws the last one's tables
            (destination / run.path.relative_to(source) / "diagnostics.npz").unlink(missing_ok=True)
    for path in set(filter(None, map(definition_file, runs))):
        if path.is_relative_to(source.absolute()):
            plan = read_definition(path).model_copy(update={"command": None})  # it may hold paths
            store_definition(destination / path.parent.relative_to(source.absolute()), plan)


def _is_below_its_last_budget(run: RunFolder) -> bool:
    config, plan = run.config(), definition_file(run)
    arms = read_definition(plan).arms if plan else ()
    own = (arm for arm in arms if arm.name == without_keys(config.arm, arm.levels))
    return any(config.train.max_steps < int(n) for arm in own for n in arm.levels.get(BUDGET, ()))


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
        write_atomically(path, _packed(factored(arrays)))
    if small and (records := read_metrics(to.metrics)):
        kept = thinned([*map(_rounded, records)], config.train.max_steps, config.train.log_every)
        write_atomically(to.metrics, "".join(f"{json.dumps(record)}\n" for record in kept))


def factored(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """BLEU's counts as small differences, in half the room. `read_arrays` restores them exactly."""
    if not (keys := [key for key in ("bleu", AT_PAPERS_PENALTY) if key in arrays]):
        return arrays
    within = np.eye(10, dtype=int)
    within[list(_NEAR.values()), list(_NEAR)] = -1
    between = np.eye(len(keys), dtype=int) - np.eye(len(keys), k=1, dtype=int)
    change = np.kron(between, within)
    differences = np.hstack([arrays[key] for key in keys]) @ change
    low = differences.astype(np.int8)
    high = (differences - low) // 256  # nearly always 0
    if np.abs(high).max(initial=0) > 127:
        return arrays
    undo = np.linalg.inv(change).round().astype(np.int32)
    rights = np.hsplit(np.vstack([undo, 256 * undo]), len(keys))
    return {
        **{key: array for key, array in arrays.items() if key not in keys},
        "factor": np.asfortranarray(np.hstack([low, high]), np.int8),
        **{f"{key}.factor": right for key, right in zip(keys, rights, strict=True)},
    }


def _rounded(record: Record) -> Record:
    return {
        key: float(f"{value:.{_CURVE_DIGITS}g}") if isinstance(value, float) else value
        for key, value in record.items()
    }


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
