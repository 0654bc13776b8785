"""Looks up the paths that a table lists, without a listing of all the images, and gives them their keys.

Names that are no paths from the table's folder go to `ImageIndex`, as those of any side file do.
"""

import itertools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.names import split_in_name
from shardsmith.common.text import without_secrets
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import sample_table
from shardsmith.dataset.manifest import Draft, Part
from shardsmith.dataset.sample_table import Row
from shardsmith.errors import StorageError
from shardsmith.sources.image_index import ImageIndex, split_of
from shardsmith.sources.table.label_columns import names_image
from shardsmith.storage import FileRef
from shardsmith.trees import is_image

Folder = tuple[str, Sequence[str]]  # a folder to list, or "" for none, and the paths that are wanted below it

_IMPLIED_EXTENSIONS = (".jpg", ".png", ".jpeg", ".JPG", ".PNG", ".JPEG", ".tif", ".tiff", ".bmp", ".webp")
_PLAIN = re.compile(r"/?(\w[\w.-]*/)*\w[\w.-]*")  # needs no tidying
_PROBES = 8
_SHORT_PATH = 255
_LEVELS_UP = 3
_MOST_INDEXED = 2_000_000  # files
_LOCAL_BATCH, _REMOTE_BATCH = 2000, 20_000
_WORTH_OWN_LISTING = 100  # paths
_LEAST_LISTED = 999  # objects: the first page
_LISTED_PER_PATH = 100  # a listing that is not over by then has cost a tenth of a request for each path


def tidy(written: str) -> str:
    """Gives the path with forward slashes and no needless steps.

    Raises ValueError for a path that cannot be read from here.
    """
    if _PLAIN.fullmatch(written):
        return written
    path = written.replace("\\", "/").removeprefix("file://")
    if not storage.is_in_bucket(path) and re.match(r"[A-Za-z][A-Za-z0-9+]*:/", path):
        shown = without_secrets(written)[:80]
        raise ValueError(f"{shown} is neither a path of this machine nor in a bucket. Make it relative to the table.")
    return storage.tidy(path)


def resolve(root: str, path: str) -> str:
    if path[:1].isalnum() and ":" not in path:  # the usual case, for each of millions of rows
        return f"{root.rstrip('/')}/{path}"
    if storage.root(path):
        return path
    while path.startswith("../") and storage.parent(root) != root:
        root, path = storage.parent(root), path[3:]
    return storage.join(root, path)


def _spellings(path: str) -> Iterator[str]:
    """macOS spells accents in its own way, and many tables leave out the extension."""
    forms = [path] if path.isascii() else [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
    for extension in ("",) if names_image(path) else ("", *_IMPLIED_EXTENSIONS):
        yield from (form + extension for form in dict.fromkeys(forms))


def _stat(path: str) -> FileRef | None:
    if path.startswith("/") and path.isascii() and len(path) <= _SHORT_PATH:  # any disk allows it
        return storage.stat(path)
    name = os.fsdecode(path.encode("utf-8", "surrogateescape"))  # UTF-8 names, whatever the locale
    return storage.stat(name) if storage.can_exist(path) else None


def _find(path: str, stat: Callable[[str], FileRef | None] = _stat) -> FileRef | None:
    return stat(path) or next(filter(None, map(stat, itertools.islice(_spellings(path), 1, None))), None)


def find_root(table: str, cells: Iterable[str]) -> tuple[str, Callable[[str], str]]:
    """Gives the table's folder, or one above it if the files are found only from there, and the path of any cell."""
    written = sorted({cell for cell in cells if cell and cell.isprintable() and not storage.is_in_bucket(cell)})
    written = [cell for cell in written if not storage.root(cell)] or written
    probes, paths = written[:: max(1, len(written) // _PROBES)], []
    with suppress(ValueError):  # it is raised again for its line, unless the index finds it
        paths = list(map(tidy, probes))
    root = beside = storage.parent(table)
    for _ in range(_LEVELS_UP + 1):
        if any(_find(resolve(root, path)) for path in paths):
            if root != beside:
                warn("The paths in %s lead nowhere from its own folder. Taking them from %s.", table, root)
            return root, tidy
        root = storage.parent(root)
    if probes:
        index = _index_below(beside)
        split = split_in_name(table)
        if all(len(index.meant(cell, table, split)) == 1 for cell in probes):
            warn("The paths in %s lead nowhere as they are. Taking the images of those names below %s.", table, beside)
            return beside, lambda cell: found[0] if len(found := index.meant(cell, table, split)) == 1 else tidy(cell)
    if paths and not storage.root(paths[0]):
        warn("%s is not in %s. If the paths start elsewhere, give --image_root.", paths[0], beside)
    return beside, tidy


def _index_below(folder: str) -> ImageIndex:
    """Gives no images for a folder that is too large to hold, or cannot be listed."""
    files: list[FileRef] = []
    with suppress(StorageError):
        files = list(itertools.islice(storage.walk(folder), _MOST_INDEXED))
    keyed = ((file.path.removeprefix(folder), file) for file in files if len(files) < _MOST_INDEXED)
    return ImageIndex.of(((file, split_of(key)) for key, file in keyed if is_image(key)), folder)


class Name(NamedTuple):
    key: str  # the same wherever the images and the table are, and however the paths are written
    lasting: str  # the same whatever other rows the table has, which is what a choice of split needs


def key_start(root: str, relative: Mapping[str, bool], dataset: str, earlier: Iterable[Part]) -> str:
    """Gives the deepest folder that holds all the images, where keys start as if that were the input.

    `relative` says of each path whether it was written so. `earlier` are parts whose keys must stay valid.
    """
    return _earlier_start(dataset, earlier, relative) or _common_folder(_near(root, relative) or relative)


def _near(root: str, relative: Mapping[str, bool]) -> set[str]:
    inside = storage.join(root, "x")[:-1]
    return {path for path, was_relative in relative.items() if was_relative or path.startswith(inside)}


def name_files(root: str, start: str, relative: Mapping[str, bool]) -> dict[str, Name]:
    near = _near(root, relative)
    names = {}
    for path in relative:
        key = _relative_to(start, path) if path in near or path.startswith(start + "/") else path
        lasting = _relative_to(root, path) if path in near and root != start else key
        names[path] = Name(unicodedata.normalize("NFC", key), unicodedata.normalize("NFC", lasting))
    return names


def _common_folder(paths: Iterable[str]) -> str:
    return os.path.commonprefix(list(paths)).rpartition("/")[0]  # noqa: RUF071 - `commonpath` spoils gs://


def _relative_to(folder: str, path: str) -> str:
    if path.startswith(folder + "/"):
        return path[len(folder) + 1 :]
    if storage.store_of(folder) is not storage.store_of(path):
        return path
    return posixpath.relpath("/" + path, "/" + folder)


def _earlier_start(dataset: str, parts: Iterable[Part], paths: Iterable[str]) -> str | None:
    """Says where the dataset's keys start. New rows may lie outside that folder, and the folder may have moved."""
    records = list(itertools.islice(_plain_records(dataset, parts), _PROBES))
    if not records:
        return None
    old = records[0].path.rsplit("/", records[0].key.count("/") + 1)[0]
    if any(path.startswith(old + "/") for path in paths):
        return old
    for record in records:
        ending = "/" + record.key
        for path in itertools.islice((path for path in paths if path.endswith(ending)), 50):
            if (file := _find(path)) and file.size == record.size:
                return path.removesuffix(ending)
    return old


def _plain_records(dataset: str, parts: Iterable[Part]) -> Iterator[Row]:
    for task in (task for part in parts for task in part.shard_tasks):
        rows = sample_table.read_rows(Draft(dataset), task, task.shards[0]) or ()
        yield from (row for row in rows if not (row.key.startswith("../") or storage.root(row.key)))


def divide(paths: Sequence[str]) -> Iterator[list[Folder]]:
    """Divides the paths into batches that can be looked up in parallel."""
    by_root = defaultdict(list)
    for path in paths:
        by_root[storage.root(path)].append(path)
    local = sorted(by_root.pop("/", ()))
    for start in range(0, len(local), _LOCAL_BATCH):
        yield [("", local[start : start + _LOCAL_BATCH])]
    batch: list[Folder] = []
    size = 0
    for bucket, members in by_root.items():
        for folder in [("", members)] if bucket in members else _folders_to_list(members):
            batch.append(folder)
            size += len(folder[1])
            if size >= _REMOTE_BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _by_child(folder: str, paths: Iterable[str]) -> dict[str, list[str]]:
    """Gives the paths below each subfolder. Those directly in the folder are under ""."""
    children = defaultdict(list)
    for path in paths:
        children[path[: max(0, path.find("/", len(folder) + 1))]].append(path)
    return children


def _folders_to_list(paths: Sequence[str]) -> Iterator[Folder]:
    """Large subfolders are listed each by itself, in parallel. Small ones share their parent's listing."""
    folder = _common_folder(paths)
    children = _by_child(folder, paths)
    if "" in children or len(paths) < _WORTH_OWN_LISTING * len(children):
        yield folder, paths
    else:
        for members in children.values():
            yield from _folders_to_list(members)


def look_up(folders: Sequence[Folder]) -> dict[str, FileRef | None]:
    """Gives the file at each path, if there is one."""
    files: dict[str, FileRef | None] = {}
    for found in ordered_map(_search_listing, [folder for folder in folders if folder[0]]):
        files |= found
    rest = [path for _, paths in folders for path in paths if path not in files]
    threads = storage.threads_for(rest[0]) if rest else 1
    return files | dict(zip(rest, ordered_map(_find, rest, threads), strict=True))


def find_texts(images: Iterable[str]) -> list[FileRef]:
    """Looks for NAME.txt beside each image."""
    paths = {f"{image.rpartition('.')[0] if names_image(image) else image}.txt": None for image in images}
    found = (file for folders in divide(list(paths)) for file in look_up(folders).values())
    return [file for file in found if file]


def _search_listing(wanted: Folder) -> dict[str, FileRef | None]:
    """One request gives a thousand objects. Gives up on a folder that holds far more than is wanted of it."""
    folder, paths = wanted
    spellings = {spelling for path in paths for spelling in _spellings(path)}
    budget = max(_LEAST_LISTED, _LISTED_PER_PATH * len(paths))
    seen = {}
    for count, file in enumerate(storage.walk(folder), 1):
        if file.path in spellings:
            seen[file.path] = file
        if count > budget:
            return {path: seen[path] for path in paths if path in seen}
    return {path: _find(path, seen.get) for path in paths}
