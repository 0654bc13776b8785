"""Decides which splits each image of a YOLO dataset belongs to, by the folders or lists that its description names."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shardsmith.common.names import same_split, split_order
from shardsmith.common.text import counted
from shardsmith.errors import UsageError
from shardsmith.formats import limits, tables, text_files
from shardsmith.sources.boxes.document_splits import split_of
from shardsmith.sources.boxes.finding import ImageIndex, clean_name, endings_of, stem
from shardsmith.sources.boxes.sidecars import namesakes
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Entry

logger = logging.getLogger(__name__)


@dataclass
class Places:
    """Says where the splits' images are, as far as the input has those places."""

    origin: str  # what gave them, for the user
    folders: dict[str, str] = field(default_factory=dict)  # the split of each
    lists: dict[FileRef, str] = field(default_factory=dict)

    @property
    def splits(self) -> set[str]:
        return {*self.folders.values(), *self.lists.values()}


def find_places(
    stated: Mapping[str, Sequence[str]], description: Entry, images: ImageIndex, texts: Mapping[str, FileRef]
) -> Places:
    """Finds the paths that a description has `stated` for each split. `texts` are the files that may be lists."""
    start, where = description[0].rpartition("/")[0], description[1].location
    places = Places(description[1].name)
    folders = {above for folder in {key.rpartition("/")[0] for key in images.files} for above in _upwards(folder)}
    for split in sorted(stated, key=split_order):
        for path in stated[split]:
            is_list = path.lower().endswith(".txt")
            if (key := _resolve(path, start, texts if is_list else folders)) is None:
                logger.warning("%s gives %s for %s, which is not in the input.", where, path, split)
                continue
            owner = places.lists.setdefault(texts[key], split) if is_list else places.folders.setdefault(key, split)
            if owner != split:
                logger.warning(
                    "%s gives %s for both %s and %s. It is written to %s alone.", where, path, owner, split, owner
                )
    return places


def assign(
    keys: Collection[str], places: Places, images: ImageIndex, wanted: str | None, encoding: str | None
) -> dict[str, list[str]]:
    """Gives each image's splits. One that has no place goes by its folder's name, if that is a further split."""
    listed: dict[str, list[str]] = {}
    for file, split in places.lists.items():
        for key in _members(file, images, encoding):
            listed.setdefault(key, []).append(split)
    placed, splits = places.splits, {}
    for key in keys:
        inside = (places.folders[folder] for folder in _upwards(key.rpartition("/")[0]) if folder in places.folders)
        further = "" if split_of(key) in placed else split_of(key)
        own = listed.get(key) or [next(inside, further)]
        splits[key] = list(dict.fromkeys(filter(None, own)))
    if strays := [key for key, own in splits.items() if not own]:
        logger.warning(
            "Skipping %s in no split's folder or list; the first is %s.", counted(len(strays), "image"), min(strays)
        )
    named = sorted({split for own in splits.values() for split in own}, key=split_order)
    if not wanted or named == ["train"]:
        return splits
    if not any(same_split(wanted, split) for split in named):
        raise UsageError(f"There are no labels for --split {wanted}, only for {', '.join(named)}.")
    return {key: [wanted for split in own if same_split(split, wanted)] for key, own in splits.items()}


def _upwards(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
    yield ""


def _resolve(path: str, start: str, keys: Collection[str]) -> str | None:
    """Such paths are often another machine's, or start from another folder, so the longest end that is here counts."""
    own = split_of(f"{clean_name(path)}/")
    for ending in endings_of(clean_name(path)):
        if split_of(f"{ending}/") != own:
            break  # `images` is not what is left of `../test/images`
        if (beside := clean_name(f"{start}/{ending}")) in keys:
            return beside
        if len(found := [key for key in keys if f"/{key}".endswith(f"/{ending}")]) == 1:
            return found[0]
    return None


def _members(file: FileRef, images: ImageIndex, encoding: str | None) -> Iterator[str]:
    lost = []
    for line in tables.read_lines(file.location, text_files.read(file, limits.TABLE), encoding):
        name = clean_name(line.text)
        if len(keys := images.candidates(name) or namesakes(stem(name), images)) == 1:
            yield keys[0]
        else:
            lost.append(line)
    if lost:
        lines = counted(len(lost), "line")
        logger.warning(
            "%s has %s without one image in the input; the first is line %d: %s", file.location, lines, *lost[0]
        )
