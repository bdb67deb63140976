"""Read a Hugging Face dataset: from the hub, from a folder, or already loaded."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ots.backends.files import HUB_TIMEOUT_SECONDS
from ots.errors import OtsError, first_line
from ots.tables.cells import listed
from ots.tables.frames import open_arrow
from ots.tables.source import BATCH_ROWS, RawTable, Wanted

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubDataset:
    repo_or_folder: str
    subset: str | None = None
    split: str | None = None
    revision: str | None = None


def open_hub(hub: HubDataset, wanted: Wanted) -> RawTable:
    import datasets

    dataset = _load(hub)
    if isinstance(dataset, datasets.DatasetDict):
        if len(dataset) > 1:
            raise OtsError(
                f"{hub.repo_or_folder} has several splits: {listed(list(dataset))}.",
                "Choose one with {split}.",
            )
        (dataset,) = dataset.values()
    return open_dataset(dataset, Path(hub.repo_or_folder).name, wanted)


def open_dataset(dataset: Any, name: str, wanted: Wanted) -> RawTable:
    def batches(columns: list[str] | None) -> Iterable[Any]:
        for batch in dataset.with_format("arrow").iter(BATCH_ROWS):
            yield batch.select(columns or schema.names)

    wanted.check_rows(name, len(dataset))
    schema = dataset.features.arrow_schema
    return open_arrow(name, schema, batches, wanted)


def _load(hub: HubDataset) -> Any:
    import datasets

    source = str(hub.repo_or_folder)
    remedy = "Or download the data, and name the file with {path}."
    problem = None if Path(source).is_dir() else _why_unreachable(source)
    try:
        with _offline() if problem else nullcontext():
            dataset = datasets.load_dataset(
                source, hub.subset, split=hub.split, revision=hub.revision
            )
    except Exception as error:  # Each of its builders fails in its own way.
        if problem:
            raise OtsError(
                f"Cannot reach the dataset {source} on the Hugging Face hub ({problem}).",
                "Check the name and the connection.",
                remedy,
            ) from None
        raise OtsError(
            f"Cannot load the dataset {source} ({first_line(error)}).",
            "Check {subset}, {split} and {dataset_revision}.",
            remedy,
        ) from None
    if problem:
        _log.warning("The hub did not answer, so the cached copy of %s is used.", source)
        # Offline, datasets takes the newest copy whatever was asked. Its folder names its commit.
        if hub.revision and hub.revision not in str(dataset.cache_files):
            _log.warning("That copy may not be of the revision %s.", hub.revision)
    return dataset


@contextmanager
def _offline() -> Iterator[None]:
    """Left online, datasets retries before it looks in its cache, and no argument stops that."""
    from datasets import config

    before, config.HF_HUB_OFFLINE = config.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        config.HF_HUB_OFFLINE = before


def _why_unreachable(repo: str) -> str | None:
    import httpx2
    from huggingface_hub import dataset_info

    try:
        dataset_info(repo, timeout=HUB_TIMEOUT_SECONDS)
    except (OSError, ValueError, httpx2.HTTPError) as error:
        return first_line(error)
    return None
