"""PASCAL VOC's XML files and split lists."""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shardsmith import storage
from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.core.objects import (
    VOC,
    Annotation,
    Instance,
    bad_annotation,
    declared_size,
    make_sample,
    numbers,
    switch,
)
from shardsmith.core.samples import Ignored, Listed, Rejection, Skipped
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import tables
from shardsmith.sources.boxes.finding import ImageIndex, clean_name, stem
from shardsmith.storage import FileRef, trees
from shardsmith.storage.trees import Entry

_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*>")
_ENCODING = re.compile(rb"""\s*<\?xml\s[^>]*encoding\s*=\s*["']([\w.-]+)""")
_SIDES = ("ymin", "xmin", "ymax", "xmax")


class Pair(NamedTuple):
    """An XML file that is yet to be read, and its image."""

    xml: FileRef
    key: str
    image: FileRef
    split: str


def parse_xml(data: bytes, path: str) -> Element:
    def refuse_entity(name: str, *_: object) -> NoReturn:
        fail(parser.CurrentLineNumber, parser.CurrentColumnNumber, f"the entity {name!r} is not allowed")

    def fail(line: int, column: int, problem: str) -> NoReturn:
        raise ShardsmithError(
            f"{path} is malformed at line {line}, column {column + 1}: {problem}. Mend it, or move it away."
        ) from None

    try:
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        fail(len(lines), len(lines[-1]), f"this is not {error.encoding.upper()} text")
    except (LookupError, ValueError):
        fail(1, 0, "its encoding is unknown")
    if declaration := _DECLARATION.match(text):  # it has done its work, and may follow a blank line
        text = re.sub(r"\S", " ", declaration[0]) + text[declaration.end() :]

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end  # type: ignore[assignment]
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(text.encode("utf-8", "replace"), True)
    except expat.ExpatError as error:
        fail(error.lineno, error.offset, expat.ErrorString(error.code))
    return builder.close()


def _encoding_of(data: bytes) -> str:
    """Expat by itself reads no multi-byte encoding but Unicode's, and tools in East Asia write others."""
    if (by_start := json.detect_encoding(data)) != "utf-8" or not (declared := _ENCODING.match(data)):
        return by_start
    encoding = codecs.lookup(declared[1].decode()).name
    if encoding.startswith(("ascii", "iso8859", "cp125")):
        with suppress(UnicodeDecodeError):  # editors save as UTF-8 and leave the declaration as it was
            data.decode()
            return "utf-8"
    return encoding


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def read_annotation(root: Element, key: str) -> tuple[Annotation, list[str]]:
    """Of the image at `key`, with each object's class. Only direct children count, so a <part> is no object."""
    if root.tag != "annotation":
        raise bad_annotation(f"it starts with <{root.tag}>, and VOC files with <annotation>")
    instances, names = [], []
    for place, element in enumerate(root.findall("object"), 1):
        box = element.find("bndbox")
        sides = [""] * 4 if box is None else [_text(box, side) for side in _SIDES]
        if not (name := _text(element, "name")):
            if any(sides):
                raise bad_annotation(f"object {place} has no name")
            continue
        try:
            top, left, bottom, right = numbers(sides, _SIDES) if any(sides) else [0.0] * 4
            difficult, truncated = [switch(_text(element, tag), tag) for tag in ("difficult", "truncated")]
        except Unusable as fault:
            raise bad_annotation(f"object {place}: {fault.detail}") from None
        pose = _text(element, "pose") or "Unspecified"
        instances.append(Instance(place, top, left, bottom, right, 0.0, False, difficult, truncated, pose).pack())
        names.append(name)
    size = root.find("size")
    declared = None if size is None else declared_size(_text(size, "height"), _text(size, "width"))
    filename = key.rpartition("/")[2]
    return Annotation(VOC, filename, filename, declared, instances), names


def list_pair(pair: Pair) -> Listed:
    try:
        annotation, names = read_annotation(_read(pair.xml), pair.key)
    except Unusable as fault:
        return Rejection(pair.xml.location, fault.reason, fault.detail, pair.split)
    return make_sample(pair.key, pair.split, pair.image, annotation, names)


def _read(file: FileRef) -> Element:
    if file.size == storage.UNREADABLE:
        raise Unusable("not_a_file", "a dangling link or a special file")
    return parse_xml(storage.read(file), file.location)


def is_xml(key: str) -> bool:
    return key.lower().endswith(".xml") and not trees.is_hidden(key)


def find_pairs(
    entries: Sequence[Entry], images: ImageIndex, split: str | None, lists: Mapping[str, str]
) -> Iterator[Pair | Listed]:
    """`lists` are the files that name each split's members."""
    files = {stem(key): file for key, file in entries if is_xml(key)}
    splits: dict[str, list[str]] = {name: [] for name in files} if lists else _unlisted_splits(files, split)
    for list_split, path in lists.items():
        for name, line in _members(path, files).items():
            if name in files:
                splits[name].append(list_split)
            else:
                yield Rejection(path, "missing_annotation", f"line {line}: there is no {name}.xml", list_split)

    # A file's own name comes before its <filename>, which goes stale when a dataset is renamed.
    namesakes = {name: images.candidates(name, any_extension=True) for name in files}
    owners: dict[str, str] = {}
    for name in sorted(
        files, key=lambda name: ([stem(key) for key in namesakes[name]] != [name], not namesakes[name], name)
    ):
        keys = namesakes[name]
        if not splits[name]:
            yield Skipped()
            owners |= dict.fromkeys(set(keys) - owners.keys(), name)
            continue
        try:
            key = keys[0] if len(keys) == 1 else _named_image(files[name], name, keys, images)
            if owners.setdefault(key, name) != name:
                raise Unusable("duplicate_image", f"{files[owners[key]].name} describes {key} too")
            yield from (Pair(files[name], key, images.files[key], own) for own in splits[name])
        except Unusable as fault:
            yield Rejection(files[name].location, fault.reason, fault.detail, splits[name][0])
    yield from images.leftovers(owners, {file.path for _, file in entries})
    yield Ignored(sum(not is_xml(key) and not trees.is_image(key) for key, _ in entries))


def _unlisted_splits(names: Collection[str], split: str | None) -> dict[str, list[str]]:
    """By folder if all the files are in train/, val/ and the like, and otherwise all in one."""
    own = {name: SPLIT_ALIASES.get(name.partition("/")[0].lower(), "") if "/" in name else "" for name in names}
    if not all(own.values()):
        return {name: [split or ""] for name in names}
    if split and split not in own.values():
        raise UsageError(f"There is no folder for --split {split}, only for {', '.join(sorted(set(own.values())))}.")
    return {name: [found] if split in (None, found) else [] for name, found in own.items()}


def _named_image(file: FileRef, name: str, namesakes: Sequence[str], images: ImageIndex) -> str:
    """By <filename>, which is looked for beside the XML file's own name first."""
    stated = clean_name(_text(_read(file), "filename"))
    if not stated:
        return images.find(name)
    beside = clean_name(f"{name.rpartition('/')[0]}/{stated}")
    return images.find(beside if images.candidates(beside) else stated)


def _members(path: str, files: Mapping[str, FileRef]) -> dict[str, int]:
    """Each id and its line. A class's list has 1, 0 or -1 after the id, and some people list the images."""
    members: dict[str, int] = {}
    for line, text in tables.read_lines(path):
        first = clean_name(re.sub(r"\s+(-1|0|1)$", "", text))
        spellings = (clean_name(text), first, stem(first), stem(first).rpartition("/")[2])
        members.setdefault(next((name for name in spellings if name in files), first), line)
    return members


def split_lists(tree: str, split: str | None) -> dict[str, str]:
    """The files of ImageSets/Main to follow, by split."""
    folder = storage.join(tree, "ImageSets/Main")
    paths = {file.name.removesuffix(".txt"): file.path for file in storage.list_folder(folder)[0]}
    paths = {name.removeprefix("aeroplane_"): path for name, path in paths.items()} | paths
    paths = {SPLIT_ALIASES.get(name.lower(), name): path for name, path in paths.items()}
    if "trainval" in paths and "train" not in paths and "validation" not in paths:
        paths["train"] = paths["trainval"]
    usual: dict[str, str] = {name: paths[name] for name in ("train", "validation", "test") if name in paths}
    if split is None:
        return usual
    if split not in paths and usual:
        raise UsageError(f"{folder} has no list for --split {split}. Choose one of: {', '.join(usual)}.")
    return {split: paths[split]} if split in paths else {}
