"""Finds the files that describe a YOLO dataset, and the splits that their folders or lists give each image."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardsmith import storage, trees
from shardsmith.common.alerts import warn
from shardsmith.common.names import same_split, split_order
from shardsmith.common.text import counted
from shardsmith.core.splitting import check_wanted, is_held_out, keep_held_out
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats import limits, tables, text_files, yolo_config
from shardsmith.formats.tables import Line
from shardsmith.formats.yolo_config import YAML, Config
from shardsmith.sources.boxes.download import Download
from shardsmith.sources.boxes.sidecars import namesakes
from shardsmith.sources.image_index import ImageIndex, clean_name, endings_of, split_of, stem
from shardsmith.sources.table import table_paths
from shardsmith.storage import FileRef
from shardsmith.trees import Entry

_NAMES_FILES = (".names", ".labels", "/classes.txt", "/_classes.txt", "/labels.txt")
_KEY = re.compile(r"""(^|[{,\r])[ \t]*["']?(names|train)["']?\s*[:=]""", re.MULTILINE)
_LARGEST_NAMES = 16 << 20  # a larger labels.txt is something else than a list of names


class YoloDataset(NamedTuple):
    config: Config
    mains: Sequence[Entry]  # the YAML or .data files, which agree
    names_files: Sequence[FileRef]  # whichever gave the names


def folder_of_dataset(yaml: str, encoding: str | None) -> str:
    """Gives the folder of a YAML file, or the one that its `path` names if the images lie apart there."""
    beside, file = storage.parent(yaml), storage.stat(yaml)
    config = yolo_config.read_file(file, encoding) if file else Config()
    root = table_paths.resolve(beside, storage.tidy(config.root or ".") + "/").rstrip("/.") or beside
    if storage.scheme_of(config.root or "") and not storage.is_in_bucket(root):  # only the user may name a server
        return beside
    places = [storage.join(root, place) for places in config.splits.values() for place in places[:1]]
    is_apart = not f"{root}/".startswith(f"{beside}/")
    return root if is_apart and any(storage.is_folder(place) or storage.stat(place) for place in places) else beside


def describes(key: str) -> bool:
    """Says whether a file is named like a description."""
    return f"/{key}".lower().endswith((*YAML, ".data", *_NAMES_FILES))


def among(entries: Sequence[Entry], download: Download) -> list[Entry]:
    """Gives the descriptions. A YAML file counts only if it has names or splits, since trainers leave others."""
    named = (entry for entry in entries if describes(entry[0]) and not trees.is_hidden(entry[0]))
    return sorted(
        (key, file)
        for key, file in named
        if (0 < file.size <= _LARGEST_NAMES if _lists_names(key) else _KEY.search(download.start_of(file)))
    )


def read(given: Sequence[Entry], others: Sequence[Entry], classes: str | None, encoding: str | None) -> YoloDataset:
    """Prefers the files that are `given` to the `others`, and those to the file of `--classes`."""
    mains = _mains(given or others)
    config = _agreed([file for _, file in mains], encoding)
    if config.names:
        return YoloDataset(config, mains, [file for _, file in mains])
    lists = [file for key, file in given if _lists_names(key)] or [file for key, file in others if _lists_names(key)]
    lists = [file for file in lists if config.names_file.endswith(file.name)] or lists
    by_folder = {_folder(file): yolo_config.read_file(file, encoding).names for file in lists}
    fullest = max(by_folder.values(), key=len, default={})
    if len(by_folder) == len(lists) and not all(own.items() <= fullest.items() for own in by_folder.values()):
        joined = dict(enumerate(dict.fromkeys(name for own in by_folder.values() for name in own.values())))
        return YoloDataset(config._replace(names=joined, names_by_folder=by_folder), mains, lists)
    names = _agreed(lists, encoding).names
    if not names and classes and not classes.endswith(".pbtxt") and (own := storage.stat(classes)):
        listed = _agreed([own], encoding).names
        if not all(map(str.isdecimal, listed.values())):  # or they are the numbers to keep
            names, lists = listed, [own]
    return YoloDataset(config._replace(names=names), mains, lists)


def _folder(file: FileRef) -> str:
    return file.location.removesuffix(file.name)


def _lists_names(key: str) -> bool:
    return f"/{key}".lower().endswith(_NAMES_FILES)


def _mains(entries: Sequence[Entry]) -> list[Entry]:
    for endings in ("/data.yaml", YAML, ".data"):
        if found := [entry for entry in entries if f"/{entry[0]}".lower().endswith(endings)]:
            return found
    return []


def _agreed(files: Sequence[FileRef], encoding: str | None) -> Config:
    """Reads several files of class names, which must agree.

    One may be longer, as labelImg adds classes as they come.
    """
    if not files:
        return Config()
    configs = {file.location: yolo_config.read_file(file, encoding) for file in files}
    own, fullest = max(configs.items(), key=lambda item: len(item[1].names))
    for path, config in configs.items():
        if not config.names.items() <= fullest.names.items() or config.splits != fullest.splits:
            raise UsageError(f"{own} and {path} disagree. Give --annotations the one that holds for all the labels.")
    return fullest


_NEEDED = ("train", "validation")  # a test split often comes without its images or its labels


@dataclass
class Places:
    """Says where the splits' images are, as far as the input has those places."""

    origin: str  # what gave them, for the user
    folders: dict[str, str] = field(default_factory=dict)  # the split of each, and of any image that is given by itself
    lists: dict[FileRef, str] = field(default_factory=dict)

    @property
    def splits(self) -> set[str]:
        return {*self.folders.values(), *self.lists.values()}


def find_places(config: Config, description: Entry, images: ImageIndex, texts: Mapping[str, FileRef]) -> Places:
    """Finds the paths that a description gives for each split. `texts` are the files that may be lists."""
    start, where = description[0].rpartition("/")[0], description[1].location
    places, stated = Places(description[1].name), config.splits
    folders = {above for folder in {key.rpartition("/")[0] for key in images.files} for above in _upwards(folder)}
    roots = (clean_name(f"{start}/{ending}") for ending in endings_of(clean_name(config.root)))
    start = next((root for root in roots if root in folders), start)
    for split in sorted(stated, key=split_order):
        for path in stated[split]:
            is_list = path.lower().endswith(".txt")
            if (
                key := _resolve(path, start, texts if is_list else images.files if trees.is_image(path) else folders)
            ) is None:
                warn("%s gives %s for %s, which is not in the input.", where, path, split)
                continue
            owner = places.lists.setdefault(texts[key], split) if is_list else places.folders.setdefault(key, split)
            if owner != split:
                warn("%s gives %s for both %s and %s. It is written to %s alone.", where, path, owner, split, owner)
    return places


def assign(
    keys: Collection[str], places: Places, images: ImageIndex, wanted: str | None, encoding: str | None
) -> dict[str, list[str]]:
    """Gives each image's splits. One that has no place goes by its folder's name, if that is a further split."""
    listed: dict[str, list[str]] = {}
    for file, split in places.lists.items():
        for key in _members(file, images, encoding, is_needed=split in ((wanted,) if wanted else _NEEDED)):
            listed.setdefault(key, []).append(split)
    placed, splits = places.splits, {}
    for key in keys:
        inside = (places.folders[folder] for folder in _upwards(key) if folder in places.folders)
        further = "" if split_of(key) in placed else split_of(key)
        by_folder = next(inside, None)
        own = listed.get(key) or [by_folder or further]
        splits[key] = list(dict.fromkeys(filter(None, [*own, by_folder if is_held_out(by_folder or "") else ""])))
    splits = keep_held_out(splits)
    if strays := [key for key, own in splits.items() if not own]:
        warn("Skipping %s in no split's folder or list; the first is %s.", counted(len(strays), "image"), min(strays))
    named = sorted({split for own in splits.values() for split in own}, key=split_order)
    if not wanted or named == ["train"]:
        return splits
    check_wanted(wanted, named)
    return {key: [wanted for split in own if same_split(split, wanted)] for key, own in splits.items()}


def unlabelled(labelled: Collection[str], places: Places, images: ImageIndex, encoding: str | None) -> set[str]:
    """Gives the images without a label file that lie beside labelled ones, or in a split's folder or list."""
    folders = {key.rpartition("/")[0] for key in labelled}
    found = {key for file in places.lists for _, key in _lines(file, images, encoding) if key}
    for key in images.files:
        folder = key.rpartition("/")[0]
        if folder in folders or any(above in places.folders for above in _upwards(key)):
            found.add(key)
    return found.difference(labelled)


def backgrounds(keys: Collection[str], splits: Mapping[str, Sequence[str]], where: str) -> list[str]:
    """Gives those of the unlabelled images that show no object, as Ultralytics has it: those of labelled splits."""
    labelled = {split for key, own in splits.items() if key not in keys for split in own}
    for split in {split for key in keys for split in splits[key]}.difference(labelled).intersection(_NEEDED):
        raise ShardsmithError(
            f"No image of {split} has a label file in {where}. Add them, or give --split another one."
        )
    return sorted(key for key in keys if labelled.intersection(splits[key]))


def _upwards(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
    yield ""


def _resolve(path: str, start: str, keys: Collection[str]) -> str | None:
    """Finds a path of the description in the input by its longest ending, since it is often another machine's."""
    own = split_of(f"{clean_name(path)}/")
    for ending in endings_of(clean_name(path)):
        if split_of(f"{ending}/") != own:
            break  # `images` is not what is left of `../test/images`
        if (beside := clean_name(f"{start}/{ending}")) in keys:
            return beside
        if len(found := [key for key in keys if f"/{key}".endswith(f"/{ending}")]) == 1:
            return found[0]
    return None


def _members(file: FileRef, images: ImageIndex, encoding: str | None, is_needed: bool) -> Iterator[str]:
    written = _lines(file, images, encoding)
    yield from (key for _, key in written if key)
    lost = [line for line, key in written if not key]
    if is_needed and lost and len(lost) == len(written):
        raise ShardsmithError(
            f"No line of {file.location} names one image in the input; the first is {lost[0].text}. "
            "Fetch them, or give --split one whose images are there."
        )
    if lost:
        lines = counted(len(lost), "line")
        warn("%s has %s without one image in the input; the first is line %d: %s", file.location, lines, *lost[0])


def _lines(file: FileRef, images: ImageIndex, encoding: str | None) -> list[tuple[Line, str | None]]:
    """Gives each line of a list with its image, if it names just one."""
    found = []
    for line in tables.read_lines(file.location, text_files.read(file, limits.LIST), encoding):
        name = clean_name(line.text)
        beside = images.at(_folder(file) + name) if line.text.startswith(("./", ".\\")) else ()
        keys = beside or images.candidates(name) or namesakes(stem(name), images)
        found.append((line, keys[0] if len(keys) == 1 else None))
    return found
