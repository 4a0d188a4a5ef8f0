"""Corpora that `datasets` loads: from the Hugging Face hub, or from a folder that it saved."""

from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from poslab.config import DataConfig
from poslab.data.records import read_dataset
from poslab.data.source import TRAIN, Source, Split, digest_files, name_splits
from poslab.errors import PoslabError, explain

TIMEOUT_SECONDS = 5


def download_failed(what: str, cause: str, config: DataConfig) -> PoslabError:
    return PoslabError(
        f"Could not download {what} ({cause}). To use a local copy, add data.path=FOLDER, a folder "
        f"with train.{config.source}, train.{config.target}, val.* and test*.* (docs/data.md)."
    )


def open_hub(config: DataConfig) -> Source:
    """Load `data.hub_id`, or its cached copy if the hub does not answer."""
    import datasets
    import huggingface_hub

    if not config.hub_id:
        raise PoslabError("data=hub needs a corpus: add data.hub_id=OWNER/NAME.")
    load = partial(
        datasets.load_dataset,
        config.hub_id,
        config.hub_config,
        revision=config.hub_revision,
        data_dir=config.hub_data_dir,
    )
    # `datasets` retries a dead connection for minutes, so ask once with a short patience first.
    unreachable = None
    try:
        huggingface_hub.HfApi().dataset_info(
            config.hub_id, revision=config.hub_revision, timeout=TIMEOUT_SECONDS
        )
    except Exception as error:
        unreachable = error
    try:
        if unreachable is None:
            loaded = load()
        else:
            with (
                patch.object(datasets.config, "HF_HUB_OFFLINE", True),
                patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True),
            ):
                loaded = load()
    except Exception as error:  # `datasets` and its HTTP clients share no base class
        raise download_failed(config.hub_id, explain(unreachable or error), config) from error
    return _source(loaded, config.hub_id, config)


def is_saved_dataset(path: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    markers = (["dataset_dict.json"], ["state.json", "dataset_info.json"])
    return any(all((path / name).is_file() for name in names) for names in markers)


def open_saved_dataset(path: Path, config: DataConfig) -> Source:
    import datasets

    try:
        loaded = datasets.load_from_disk(str(path))
    except (OSError, ValueError, KeyError) as error:
        raise PoslabError(f"{path}: `datasets` cannot read it ({explain(error)})") from error
    return _source(loaded if isinstance(loaded, dict) else {TRAIN: loaded}, str(path), config)


def _source(loaded: dict[str, Any], where: str, config: DataConfig) -> Source:
    splits: dict[str, Split] = {}
    files = {}
    for name, stem in name_splits(map(str, loaded), where).items():
        splits[name] = partial(read_dataset, loaded[stem], f"{where}, split {stem}", config)
        files[name] = [Path(entry["filename"]) for entry in loaded[stem].cache_files]
    return Source(splits, digest_files(files))
