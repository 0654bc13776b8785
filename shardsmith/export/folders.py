"""Writes a folder for each class, as torchvision's ImageFolder reads them, or one for images and one for masks."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from shardsmith.export import naming, target
from shardsmith.export.items import ExportedFields, Item
from shardsmith.export.target import File, Note, Split, Target

_PLURALS = {"image": "images", "mask": "masks"}


class Folders(Target):
    name = "folders"

    def cannot_hold(self, contents: ExportedFields) -> list[str]:
        return ["boxes"] if contents.objects else target.beyond_table(contents)

    def scope(self, contents: ExportedFields, labels: tuple[int, ...], position: int) -> object:
        return labels if _has_class_folders(contents) else None

    def ids(self) -> dict[int, int]:
        return {label: number for number, label in enumerate(sorted(self._folders, key=self._folders.__getitem__))}

    def write(self, split: Split, items: Iterable[Item], share: str, notes: list[Note]) -> Iterator[File]:
        contents, names = split.contents, naming.Names()
        sides = {field: names.take(_PLURALS.get(field, field)) + "/" for field in contents.images}
        for item in items:
            if _has_class_folders(contents):
                folder = self._folders.get(item.labels[0], str(item.labels[0])) + "/"
            else:
                folder = sides[contents.images[0]] if len(sides) > 1 else ""
            yield f"{split.name}/{folder}{item.name}", item.image
            for field, data in list(item.files.items())[1:]:
                yield f"{split.name}/{sides[field]}{item.stem}{naming.extension_for(data)}", data
            columns = item.columns
            if contents.label and (columns or not _has_class_folders(contents)):  # a table hides the folders' names
                classes = [self.classes.get(label, str(label)) for label in item.labels]
                columns = {contents.label: classes[0] if contents.has_one_label else classes, **columns}
            notes.append({"labels": item.labels} | target.table_row(folder + item.name, columns))

    def describe(self, notes: Sequence[tuple[Split, Sequence[Note]]]) -> Iterator[File]:
        for split, own in notes:
            yield from target.table(split.name, own)
            if _has_class_folders(split.contents):  # without its folder, later classes would get other ids here
                seen = {label for note in own for label in note["labels"]}
                yield from ((f"{split.name}/{name}/.keep", b"") for n, name in self._folders.items() if n not in seen)

    @functools.cached_property
    def _folders(self) -> dict[int, str]:
        names = naming.Names()
        return {label: names.take(name) for label, name in self.classes.items()}


def _has_class_folders(contents: ExportedFields) -> bool:
    return contents.has_one_label and len(contents.images) == 1
