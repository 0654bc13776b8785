"""Decides which split each existing TFRecord file is in."""

import logging
import re
from collections.abc import Collection

from shardsmith.common.names import same_split, some_of, split_in_name, split_named, split_order
from shardsmith.common.text import counted
from shardsmith.errors import UsageError
from shardsmith.sources.records.finding import RecordFile

logger = logging.getLogger(__name__)

_TFDS_NAME = re.compile(r"\w+-([A-Za-z0-9]\w*)\.tfrecord-\d+-of-\d+", re.ASCII)


def split_of(file: RecordFile, is_tfds: bool) -> str:
    """Goes by our manifest, by a folder that is called just that, by the file's name, and by any folder's name."""
    *folders, name = file.key.split("/")
    if file.ours:
        return split_named(file.ours.split) or file.ours.split
    if is_tfds and (found := _TFDS_NAME.fullmatch(name)):
        return split_named(found[1]) or found[1]
    named = [*map(split_named, reversed(folders)), *map(split_in_name, [name, *reversed(folders)])]
    return next(filter(None, named), "")


def settle(files: list[RecordFile], wanted: str | None, shares: Collection[str]) -> tuple[list[RecordFile], str]:
    """Gives each file its final split, or none if its records are to be divided, and a clause that says how.

    `wanted` is the one split to write, and `shares` are the splits to divide records among.
    """
    named = sorted({file.split for file in files} - {""}, key=split_order)
    if not named:
        return files, "their names give no split"
    if unnamed := [file.location for file in files if not file.split]:
        others = counted(len(unnamed), "file names", "files name")
        logger.warning("%s no split although others do, and will count as train: %s.", others, some_of(unnamed, 3))
        files = [file._replace(split=file.split or "train") for file in files]
        named = sorted({*named, "train"}, key=split_order)
    said = f"their {'manifests' if all(file.ours for file in files) else 'names'} give {some_of(named, 8)}"
    if len(named) == 1 and (wanted or shares):
        return [file._replace(split="") for file in files], said + (f", written as {wanted}" if wanted else ", divided")
    if wanted and not any(same_split(wanted, name) for name in named):
        raise UsageError(f"The input has no split called {wanted}. Give --split one of: {', '.join(named)}.")
    if not shares:
        return files, said
    kept = [name for name in named if name != "train"]
    if kept == named or any(same_split(name, share) for name in kept for share in shares):
        raise UsageError(
            f"The input has the splits {', '.join(named)} already. Drop --splits or --folds, or give an --input that "
            "leaves out all but one of them."
        )
    divided = [file._replace(split="") if file.split == "train" else file for file in files]
    return divided, f"{said}, of which train is divided"
