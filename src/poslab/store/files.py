"""Writing files so that a kill or a full disk loses nothing, and reading versioned ones."""

import io
import json
import lzma
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from poslab.config.formats import FORMAT_VERSION, Kind, migrated
from poslab.errors import PoslabError

Typed = TypeVar("Typed", bound=BaseModel)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write aside, sync, then rename: `path` is always the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with aside.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        aside.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Remove what killed writers left in `folder`. The caller must hold its lock."""
    for path in folder.glob(".*.partial"):
        path.unlink()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, as_json(content))


def as_json(content: dict[str, Any]) -> bytes:
    """`content` with the format version in front."""
    versioned = {"format_version": FORMAT_VERSION, **content}
    return (json.dumps(versioned, indent=2, ensure_ascii=False) + "\n").encode()


def read_json(path: Path, kind: Kind = "other") -> dict[str, Any]:
    """Read what `write_json` wrote."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise PoslabError(f"{path} is damaged: {error}") from error
    return migrated(content if isinstance(content, dict) else {}, kind, path)


def validated(content: object, kind: type[Typed], path: Path) -> Typed:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        fault = f"it has no '{key}'" if first["type"] == "missing" else f"{key}: {first['msg']}"
        raise PoslabError(f"{path} is damaged: {fault}.") from None


def read_columns(paths: list[Path]) -> list[tuple[str, ...]]:
    """Line n of each of these files together. Only LF ends a line."""
    try:
        texts = (path.read_bytes().decode("utf-8-sig").removesuffix("\n") for path in paths)
        return list(zip(*(map(str.strip, text.split("\n")) for text in texts), strict=True))
    except ValueError as error:
        raise PoslabError(f"One of {', '.join(map(str, paths))} is damaged: {error}") from error


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    write_atomically(path, content.getvalue())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Exported results hold some arrays as the product of `factor` and `NAME.factor`."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        left = arrays.pop("factor", np.empty(0))
        for key in [key for key in arrays if key.endswith(".factor")]:
            arrays[key.removesuffix(".factor")] = left @ arrays.pop(key)
        return arrays
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise PoslabError(f"{path} is damaged: {error}") from error


Record = dict[str, float]


def read_metrics(path: Path) -> list[Record]:
    """All whole lines. A kill may have cut the last one short."""
    records = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict) or "step" not in record:
            raise PoslabError(f"{path}, line {number} is damaged. Delete that line.")
        records.append(record)
    return records


class MetricsLog:
    def __init__(self, path: Path, resumed_step: int) -> None:
        """Drop what was logged after the checkpoint at `resumed_step`: those steps run again."""
        self._path = path
        earlier = read_metrics(path) if resumed_step else []
        self.records = [record for record in earlier if record["step"] <= resumed_step]
        write_atomically(path, "".join(map(_line, self.records)))

    def append(self, record: Record) -> None:
        """The line is on the disk before any checkpoint that follows it."""
        self.records.append(record)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(record))
            file.flush()
            os.fsync(file.fileno())


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"
