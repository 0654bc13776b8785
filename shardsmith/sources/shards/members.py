"""Finds the files that share an image's name, as a WebDataset sample's members do, and reads what they say of it."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from shardsmith.core.columns import CAPTION, Wanted, plain_name
from shardsmith.core.splitting import split_called
from shardsmith.errors import Unusable
from shardsmith.formats import limits
from shardsmith.formats.text_files import read_or_reject
from shardsmith.sources.captions import Captions
from shardsmith.sources.shards.labels import ClassNamer, usual_label
from shardsmith.sources.table.label_columns import SPLIT_COLUMNS, split_in_cell
from shardsmith.storage import FileRef, tar
from shardsmith.trees import Entry, Tree, is_hidden, is_image

CLS, JSON, TXT = "cls", "json", "txt"
_FILES_TO_TRY, _JSONS_TO_TRY, _MOST_MEMBERS = 300, 20, 32
_FLAGS = "flags"  # LabelMe's labels of a whole image
_NO_LABEL = ("", "-1")

Members = Mapping[str, FileRef]  # by extension, in lower case


class LabelPlace(NamedTuple):
    extension: str
    key: str | None = None  # in a JSON member

    def __str__(self) -> str:
        return (f"{self.key!r} of " if self.key else "") + f".{self.extension} files"


def sample_name(key: str) -> str:
    """WebDataset groups the files that agree up to the first dot of their names."""
    folder, slash, name = key.rpartition("/")
    return f"{folder}{slash}{name.partition('.')[0]}"


def with_members(entries: Sequence[Entry]) -> list[tuple[Entry, Members]]:
    """Pairs each image with its members: the label of `a.b.jpg` is `a.b.cls`, `a.b.jpg.cls` or else `a.cls`."""
    images, by_stem = [], defaultdict[str, dict[str, FileRef]](dict)
    for key, file in entries:
        if is_image(key):
            images.append((key, file))
        elif not is_hidden(key):
            stem, _, extension = key.rpartition(".")
            by_stem[stem][extension.lower()] = file
            name, _, field = stem.rpartition(".")
            if field.isalpha() and name == sample_name(key) and len(by_stem[name]) < _MOST_MEMBERS:
                by_stem[name][f"{field}.{extension}".lower()] = file  # as in 0.output.cls

    def members_of(key: str) -> Members:
        return by_stem.get(sample_name(key), {}) | by_stem.get(key, {}) | by_stem.get(key.rpartition(".")[0], {})

    return [(entry, members_of(entry[0])) for entry in images]


def with_repeated_samples(entries: Sequence[Entry]) -> list[Entry]:
    """Brings back the samples of a tar whose key comes again later, as `0~1.jpg`. A sample is a run of neighbours."""
    if not any(tar.original_name(key) for key, _ in entries):
        return list(entries)
    in_order = sorted(
        ((tar.original_name(key) or key, key, file) for key, file in entries), key=lambda each: each[2].offset or 0
    )
    found: list[Entry] = []
    for number, (name, neighbours) in enumerate(itertools.groupby(in_order, lambda each: sample_name(each[0]))):
        run = list(neighbours)
        is_repeated = any(original != key and is_image(original) for original, key, _ in run)
        for original, key, file in run:
            own = f"{name}~{number}{original.removeprefix(name)}"
            found.append((own, file._replace(member=own)) if is_repeated else (key, file))
    return found


def some_members(tree: Tree) -> list[Members]:
    """Gives the members of the first few images that have any."""
    shown = (entry for entry in tree.walk() if not is_hidden(entry[0]))
    return [members for _, members in with_members(list(itertools.islice(shown, _FILES_TO_TRY))) if members]


@dataclass(frozen=True)
class MemberReader:
    """Reads labels and columns from a sample's members. Its methods raise Unusable for one that cannot be read."""

    label_column: str | None = None  # a member's extension, a key of the JSON member, or "none"
    wanted: Wanted | None = None
    text_encoding: str | None = None
    class_called: Callable[[str], str] | None = None  # from a number to its line of `--classes`

    def find_label(self, tried: Sequence[Members]) -> LabelPlace | None:
        """Says where these samples have their labels."""
        if (self.label_column or "").lower() == "none":
            return None
        extension = (self.label_column or CLS).lower().removeprefix(".")
        if any(extension in members for members in tried) and extension != JSON:
            return LabelPlace(extension)
        named = {each for members in tried for each in members if each.endswith(f".{CLS}")}
        if len(named) == 1 and not self.label_column:
            return LabelPlace(named.pop())
        keys = [key for key in self.json_keys(tried) if not (self.wanted and self.wanted.is_target(key))]
        key = self.label_column or usual_label(keys) or (_FLAGS if any(map(_has_flags, self.jsons(tried))) else None)
        return LabelPlace(JSON, key) if key in keys else None

    def find_split(self, tried: Sequence[Members]) -> str | None:
        """Gives the JSON key by which these samples name their splits, if they have one."""
        cells = ((key, value) for row in self.jsons(tried) for key, value in row.items())
        named = ((key, str(value).strip()) for key, value in cells if plain_name(key) in SPLIT_COLUMNS)
        return next((key for key, cell in named if key.lower() == "split" or split_in_cell(cell, key)), None)

    def split_in(self, members: Members, key: str) -> str:
        value = self.json(members[JSON]).get(key) if JSON in members else None
        split = split_in_cell(cell := "" if value is None else str(value).strip(), key)
        return split_called(cell) if split is None else split

    def json_keys(self, tried: Iterable[Members]) -> list[str]:
        return list({key: None for row in self.jsons(tried) for key in row})

    def jsons(self, tried: Iterable[Members]) -> Iterator[dict[str, Any]]:
        for members in itertools.islice((members for members in tried if JSON in members), _JSONS_TO_TRY):
            with suppress(Unusable):
                yield self.json(members[JSON])

    def used(self, members: Members, label: LabelPlace | None, split_key: str | None) -> Members:
        extensions = [label and label.extension, self._captions and TXT, (self.wanted or split_key) and JSON]
        return {extension: file for extension, file in members.items() if extension in extensions}

    def read(self, members: Members, label: LabelPlace | None) -> tuple[tuple[str, ...] | None, dict[str, Any]]:
        """Gives the classes, or None if there is no label, and the further columns, from the members that are used."""
        row = self.json(members[JSON]) if JSON in members else {}
        classes = None
        if label and label.key:
            value = row.get(label.key)
            classes = ClassNamer((), self.class_called).classes(value) or (() if isinstance(value, list) else None)
        elif label and label.extension in members and (text := self.label_text(members[label.extension])):
            classes = (self.class_called(text) if self.class_called else text,)
        if self._captions and TXT in members:
            row[CAPTION] = self._captions.read(members[TXT])
        picked = self.wanted.pick(list(row), [label.key or ""] if label else []) if self.wanted else {}
        return classes, {name: row[column] for name, column in picked.items()}

    @cached_property
    def _captions(self) -> Captions | None:
        return Captions.of(self.wanted, self.text_encoding)

    def label_text(self, file: FileRef) -> str:
        text = self._text(file, limits.LABEL).strip()
        if not text.isprintable():
            raise _unusable(file, f"{text[:60]!r} is not one line of text")
        number = re.fullmatch(r"0*([0-9]+)(\.0*)?", text)
        return "" if text in _NO_LABEL else number[1] if number else text

    def json(self, file: FileRef) -> dict[str, Any]:
        try:
            limits.check_nesting(row := json.loads(self._text(file, limits.JSON_MEMBER)))
        except RecursionError:
            raise _unusable(file, limits.TOO_DEEP) from None
        except ValueError as error:
            raise _unusable(file, f"it is not JSON: {error}") from None
        if not isinstance(row, dict):
            raise _unusable(file, "it is not a JSON object")
        return row

    def _text(self, file: FileRef, limit: limits.Size) -> str:
        return read_or_reject(file, limit, self.text_encoding, "bad_label")


def _has_flags(row: Mapping[str, Any]) -> bool:
    return isinstance(flags := row.get(_FLAGS), dict) and any(is_set is True for is_set in flags.values())


def _unusable(file: FileRef, why: str) -> Unusable:
    return Unusable("bad_label", f"its .{file.name.rpartition('.')[2].lower()} file is unusable: {why}")
