"""Defines what a format of export must do, and the table of columns that those of loose files share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from shardsmith.export.items import ExportedFields, Item

File = tuple[str, bytes]  # its name below the output, and its content
Note = dict[str, Any]  # what the files that describe a whole split need to know of one item


@dataclass(frozen=True)
class Split:
    name: str
    contents: ExportedFields


@dataclass(frozen=True)
class Target:
    """Lays items out as files. It touches no store, and gives the same bytes each time."""

    name: ClassVar[str]
    needs_images: ClassVar[bool] = True
    lacks_flags: ClassVar[tuple[str, ...]] = ()  # fields of objects that it holds only while they are 0

    classes: Mapping[int, str]  # in the order of their ids

    def cannot_hold(self, contents: ExportedFields) -> list[str]:
        raise NotImplementedError

    def scope(self, contents: ExportedFields, labels: tuple[int, ...], position: int) -> object:
        """Gives a value that is equal for the items of a split whose names must differ."""
        return None

    def ids(self) -> dict[int, int]:
        """Gives the number that its readers will have for each class id."""
        return {label: number for number, label in enumerate(self.classes)}

    def write(self, split: Split, items: Iterable[Item], share: str, notes: list[Note]) -> Iterator[File]:
        """Yields the files of some of a split's items, and adds to `notes`. `share` is as in `00001-of-00004`."""
        raise NotImplementedError

    def describe(self, notes: Sequence[tuple[Split, Sequence[Note]]]) -> Iterator[File]:
        """Yields the files that describe the whole, once all items are written."""
        raise NotImplementedError


def table_row(file_name: str, columns: Mapping[str, Any]) -> Note:
    return {"row": json.dumps({"file_name": file_name, **columns}, ensure_ascii=False)} if columns else {}


def table(folder: str, notes: Sequence[Note]) -> Iterator[File]:
    """Yields Hugging Face's table of the images in a folder, if they have columns."""
    if rows := [note["row"] + "\n" for note in notes if "row" in note]:
        yield f"{folder}/metadata.jsonl", "".join(rows).encode()


def beyond_table(contents: ExportedFields) -> list[str]:
    """Names the columns that such a table cannot hold."""
    fields = contents.schema.fields
    return [name for name in contents.columns if name == "file_name" or len(fields[name].shape) > 2]


def beyond_detection(contents: ExportedFields, held: Sequence[str]) -> list[str]:
    """Names what a format of one image, with these fields of objects, cannot hold."""
    of_objects = [name for name in contents.objects if name not in held]
    return [*contents.images[1:], *filter(None, [contents.label]), *of_objects, *beyond_table(contents)]


def keypoint_names(notes: Iterable[Note]) -> dict[int, list[str]]:
    """Gives the names of each class's points, by its id."""
    return {label: names for note in notes for label, names in note.get("keypoints", ())}


def noted_keypoints(item: Item) -> Note:
    if not item.keypoint_names:
        return {}
    return {"keypoints": list(dict(zip(item.objects["labels"].tolist(), item.keypoint_names, strict=True)).items())}
