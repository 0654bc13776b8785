"""Finds the shards in an input, and their splits in their names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of, split_in_name, split_named
from shardsmith.common.text import counted
from shardsmith.core.splitting import split_called
from shardsmith.errors import ShardsmithError
from shardsmith.formats import hugging_face
from shardsmith.formats.hugging_face import CARD
from shardsmith.samples import Listed, Skipped
from shardsmith.sources.folders import branches
from shardsmith.sources.folders.explored import Explored
from shardsmith.sources.shard_names import check_complete, no_split_in_name
from shardsmith.trees import Entry, is_hidden, is_image

_MOST_ILLUSTRATIONS = 20
_ONE_OF = re.compile(r"(?P<stem>.+)-[0-9]{5}-of-(?P<count>[0-9]{5})(-[0-9a-f]+)?\.\w+")
_SPLIT_NAME = re.compile(r"[A-Za-z0-9]\w*", re.ASCII)


class ShardInput(NamedTuple):
    shards: Sequence[Entry] = ()
    others: Sequence[Entry] = ()

    @property
    def images(self) -> list[Entry]:
        return [entry for entry in self.others if is_image(entry[0])]

    def splits(self) -> dict[str, str]:
        """A tar's name, or its folder's, gives its split if they name several."""
        splits = {key: split_of(key) for key, _ in self.shards}
        if len(set(splits.values()) - {""}) < 2:
            return dict.fromkeys(splits, "")
        if bare := [key for key, split in splits.items() if not split]:
            raise no_split_in_name(bare[0])
        return splits

    def list_others(self) -> Iterator[Listed]:
        """Accounts for the files beside the shards."""
        if images := self.images:
            message = "Skipping %s outside the shards, such as %s."
            warn(message, counted(len(images), "image"), images[0][1].location)
            yield Skipped(len(images))
        yield from (branches.ignored(entry, "") for entry in self.others if not is_image(entry[0]))


def find_shards(root: Explored, extension: str, outright: bool) -> ShardInput:
    """Finds the shards, but none among loose images, unless those are the few illustrations of a repository."""
    if not outright and root.holds_images and not _may_be_repository(root, extension):
        return ShardInput()
    shards: list[Entry] = []
    others: list[Entry] = []
    images = 0
    for key, file in root.walk():
        if (images := images + is_image(key)) > _MOST_ILLUSTRATIONS and not outright:
            return ShardInput()
        (shards if key.lower().endswith(extension) and not is_hidden(key) else others).append((key, file))
    return ShardInput(sorted(shards), others)


def _may_be_repository(root: Explored, extension: str) -> bool:
    """Spares a plain folder of images a further listing."""
    return "data" in root.folders or any(file.name == CARD or key.endswith(extension) for key, file in root.files)


def split_of(key: str) -> str:
    """Gives the split that a shard's name speaks of, or else the nearest folder's."""
    return next(filter(None, map(split_in_name, reversed(key.split("/")))), "")


def hub_splits(
    root: Explored, found: ShardInput, encoding: str | None, needs_splits: bool = True
) -> tuple[ShardInput, dict[str, str]]:
    """Gives the shards that belong to the dataset, and each one's split by its key. The card outranks their names."""
    card = next((file for key, file in found.others if key == CARD), None)
    if card and (stated := hugging_face.splits_in_card(card, [key for key, _ in found.shards], encoding)):
        shards = [entry for entry in found.shards if entry[0] in stated]
        if left_out := [entry for entry in found.shards if entry[0] not in stated]:
            warn("Leaving out %s, as %s gives it no split.", some_of([key for key, _ in left_out]), card.location)
        check_complete(file.location for _, file in shards)
        splits = {key: _hub_split(name) if needs_splits else "" for key, name in stated.items()}
        return ShardInput(shards, [*found.others, *left_out]), splits
    return found, _splits_by_name(root, found.shards) if needs_splits else {key: "" for key, _ in found.shards}


def _hub_split(name: str) -> str:
    return split_named(name) or (name if _SPLIT_NAME.fullmatch(name) else split_called(name))


def _splits_by_name(root: Explored, shards: Sequence[Entry]) -> dict[str, str]:
    """As on Hugging Face, any NAME of `NAME-00000-of-00002` is a split, under `data/` or beside a usual one."""
    splits = {key: split_of(key) for key, _ in shards}
    stems = {key: found["stem"] for key in splits if (found := _ONE_OF.fullmatch(key.rpartition("/")[2]))}
    are_in_data = all(file.location.endswith(f"/data/{file.name}") for _, file in shards)
    if any(map(split_named, stems.values())) or (are_in_data and len(set(stems.values())) > 1):
        splits |= {key: _hub_split(stem) for key, stem in stems.items() if re.fullmatch(r"\w+(\.\w+)*", stem)}
    if any(splits.values()) and (bare := [file for key, file in shards if not splits[key]]):
        raise no_split_in_name(bare[0].location)
    if storage.is_folder(root.input):  # a glob is taken as it stands
        _refuse_several_configurations(root, splits)
        check_complete(file.location for _, file in shards)
    return splits


def _refuse_several_configurations(root: Explored, splits: Mapping[str, str]) -> None:
    homes: dict[str, str] = {}
    for key, split in splits.items():
        folder = key.rpartition("/")[0]
        if split and (other := homes.setdefault(split, folder)) != folder:
            raise ShardsmithError(
                f"{root.input} has the split {split} in both {other or '.'}/ and {folder or '.'}/, which may be two "
                "versions of it. Give --input one folder, or a glob of all the files to merge."
            )
