"""Decides which split each existing TFRecord file is in."""

import re

from shardsmith.common.names import some_of, split_in_name, split_named, split_order
from shardsmith.core.splitting import check_wanted
from shardsmith.sources.records.finding import RecordFile
from shardsmith.sources.shard_names import no_split_in_name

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


def settle(files: list[RecordFile], wanted: str | None, divides: bool) -> tuple[list[RecordFile], str]:
    """Gives each file its split, and a clause that says how. A sole split gives way to `--split` and `--splits`."""
    named = sorted({file.split for file in files} - {""}, key=split_order)
    if not named:
        return files, "their names give no split"
    if unnamed := [file.location for file in files if not file.split]:
        raise no_split_in_name(unnamed[0])
    said = f"their {'manifests' if all(file.ours for file in files) else 'names'} give {some_of(named, 8)}"
    if len(named) == 1 and (wanted or divides):
        return [file._replace(split="") for file in files], said + (f", written as {wanted}" if wanted else ", divided")
    check_wanted(wanted, named)
    return files, said
