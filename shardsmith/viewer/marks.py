"""Keeps the user's marks, as the two files that `shardsmith edit` takes. They are JSON, which can hold any name."""

import json
import os
import shlex
import threading
from collections.abc import Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.hashing import digest
from shardsmith.common.text import counted
from shardsmith.dataset import edits
from shardsmith.editing import lists, planning
from shardsmith.errors import UsageError
from shardsmith.report import gallery
from shardsmith.storage import FileRef
from shardsmith.viewer.catalog import Catalog

Labels = tuple[str, ...] | None  # None removes the image


class Mark(NamedTuple):
    path: str
    labels: Labels


class Allowed(NamedTuple):
    """Says what `shardsmith edit` would do to an image."""

    remove: bool = False
    relabel: bool = False
    several: bool = False  # labels


def folder_for(dataset: str, given: str | None) -> str:
    """Gives the folder of a dataset's marks. The default does not depend on where the command is run."""
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    name = f"{dataset.rpartition('/')[2][:40]}-{digest(dataset)[:8]}"
    folder = storage.normalize(given or storage.join(state, "shardsmith", name))
    inner, outer = (path if storage.scheme_of(path) else os.path.realpath(path) for path in (folder, dataset))
    if f"{inner}/".startswith(f"{outer}/"):
        raise UsageError(f"{folder} lies in the dataset, which `view` never changes. Give --marks a folder outside it.")
    return folder


class Marks:
    """Reads the files again whenever another has changed them, such as a second viewer of the dataset."""

    def __init__(self, catalog: Catalog, folder: str) -> None:
        self._catalog, self._parts = catalog, catalog.contents.parts
        self._files = {flag: storage.join(folder, f"{flag}.json") for flag in ("remove", "relabel")}
        self._lock = threading.RLock()
        self._marks: dict[int, Mark] = {}
        self._seen: list[FileRef | None] = []  # the files that had these marks
        self.classes = sorted({name for part in self._parts if planning.label_fields(part) for name in part.classes})
        self.refusal = self._refusal()
        if not self.refusal:
            self._write(self.read())  # without those that are carried out or name no record

    def _refusal(self) -> str:
        if not self._catalog.snapshot.is_current:
            return "This is an old version, which cannot be edited."
        if any(gallery.is_batch(part.schema) for part in self._parts):
            return "These records are batches of images, which cannot be edited."
        if self._parts and all(part.is_in_time_order for part in self._parts):
            return "These records are frames in time order, which cannot be edited."
        return ""

    def allowed(self, row: int) -> Allowed:
        numbers = self._catalog.contents.part_numbers[self._catalog.rows_of_image(row)]
        parts = [self._parts[number] for number in set(numbers.tolist())]
        if self.refusal or any(part.is_in_time_order for part in parts):
            return Allowed()
        relabel = all(map(planning.label_fields, parts))
        return Allowed(True, relabel, relabel and all("labels" in part.schema.fields for part in parts))

    def set(self, row: int, labels: Labels) -> None:
        """Marks a row's image. No labels at all take its mark away."""
        may = self.allowed(row)
        can_label = may.relabel and set(labels or ()) <= set(self.classes) and (may.several or len(labels or ()) == 1)
        if not may.remove or (labels and not can_label):
            raise UsageError(self.refusal or "`shardsmith edit` could not do that to this record.")
        with self._lock:
            marks, image = self.read(), int(self._catalog.images[row])
            marks[image] = Mark(self._catalog.contents.paths[row], labels)
            if labels == () or self._has_already(image, labels):
                del marks[image]
            self._write(marks)

    def _has_already(self, image: int, labels: Labels) -> bool:
        held = map(self._catalog.contents.labels, self._catalog.rows_of_image(image))
        return labels is not None and all(set(each) == set(labels) for each in held)

    def read(self) -> dict[int, Mark]:
        """Gives the marks that are still to be carried out, by image."""
        with self._lock:
            if not self.refusal and (files := self._stat()) != self._seen:
                self._marks, self._seen = self._parse(), files
            return dict(self._marks)

    def _stat(self) -> list[FileRef | None]:
        return [storage.stat(file) for file in self._files.values()]

    def _parse(self) -> dict[int, Mark]:
        written: dict[str, Labels] = {}
        if storage.stat(file := self._files["relabel"]):
            table, cells = lists.read_relabels(file, None)
            written |= {line.text: tuple(cell.text for cell in cells[entry]) for entry, line in table.lines.items()}
        if storage.stat(file := self._files["remove"]):
            written |= {line.text: None for line in lists.read_removals(file, None).lines.values()}
        rows = {entry: self._catalog.row_of(entry) for entry in written}
        self._set_aside({entry: written[entry] for entry, row in rows.items() if row is None})
        marks = {
            int(self._catalog.images[row]): Mark(self._catalog.contents.paths[row], written[entry])
            for entry, row in rows.items()
            if row is not None
        }
        return {image: mark for image, mark in marks.items() if not self._has_already(image, mark.labels)}

    def _set_aside(self, unmatched: dict[str, Labels]) -> None:
        """Saves the marks that name no record, which an edit would refuse, unless an edit is what removed it."""
        gone = {edit.path.strip() for edit in edits.read(self._catalog.snapshot)} if unmatched else ()
        if lost := {path: labels for path, labels in unmatched.items() if path.strip() not in gone}:
            file = storage.join(storage.parent(self._files["remove"]), f"unmatched-{digest(lost)[:8]}.json")
            storage.write_bytes(file, json.dumps(lost, indent=1).encode())
            count = counted(len(lost), "mark names", "marks name")
            warn("%s no record, such as %s, and moved to %s.", count, next(iter(lost)), file)

    def _write(self, marks: dict[int, Mark]) -> None:
        entries: dict[str, Sequence[object]] = {
            "remove": [path for path, labels in marks.values() if labels is None],
            "relabel": [{"path": path, "label": label} for path, labels in marks.values() for label in labels or ()],
        }
        for flag, file in self._files.items():
            if entries[flag]:
                storage.write_bytes(file, ("[\n" + ",\n".join(map(json.dumps, entries[flag])) + "\n]\n").encode())
            else:  # an edit refuses an empty list
                storage.delete(file)
        self._marks, self._seen = marks, self._stat()

    def command(self) -> str:
        """Gives the command that carries the marks out, or "" if there are none."""
        given = [word for flag, file in self._files.items() if storage.stat(file) for word in (f"--{flag}", file)]
        words = ["shardsmith", "edit", self._catalog.snapshot.output, *given]
        return shlex.join(words) if given and not self.refusal else ""
