"""Answers what the page asks about one state of a dataset."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from shardsmith.common.names import natural_key
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.errors import UsageError
from shardsmith.report import gallery
from shardsmith.viewer import cards, values
from shardsmith.viewer.catalog import Catalog
from shardsmith.viewer.doubts import Doubts
from shardsmith.viewer.marks import Marks

_MARKED, _ANY_FINDING = "marked", "any"


class Question(msgspec.Struct):
    """Has the arguments of every call. An empty filter lets all records pass."""

    state: str = ""  # of the dataset that the rows are numbered in
    rows: Annotated[tuple[int, ...], msgspec.Meta(max_length=256)] = ()
    split: str = ""
    label: str = ""
    name: str = ""
    finding: str = ""
    column: str = ""
    condition: str = ""
    side: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 256  # of a picture, unless it is wanted in full
    full: bool = False
    overlays: bool = True
    findings: bool = False  # they take seconds to load, so the first screen does without them
    labels: tuple[str, ...] | None = ()


Answer = dict[str, Any]


class Session:
    def __init__(self, snapshot: Snapshot, marks_folder: str, state: str) -> None:
        self.state = state
        self.catalog = Catalog(snapshot)
        self.marks = Marks(self.catalog, marks_folder)
        self._search: values.ColumnSearch | None = None

    @functools.cached_property
    def _doubts(self) -> Doubts:
        return Doubts(self.catalog)

    def answer(self, call: str, question: Question) -> Answer:
        if not all(0 <= row < len(self.catalog) for row in question.rows):
            raise UsageError("There is no such record.")
        return CALLS[call](self, question)

    def describe(self, question: Question) -> Answer:
        catalog = self.catalog
        return self._marked() | {
            "state": self.state,
            "name": catalog.snapshot.output.rpartition("/")[2],
            "version": catalog.snapshot.version,
            "records": len(catalog),
            "splits": list(catalog.split_sizes().items()),
            "classes": sorted(catalog.class_sizes().items(), key=lambda item: natural_key(item[0].casefold())),
            "columns": list({name: None for part in catalog.contents.parts for name in values.columns_of(part)}),
            "overlays": any(cards.has_overlays(part.schema) for part in catalog.contents.parts),
            "choices": self.marks.classes,
            "refusal": self.marks.refusal,
        }

    def count_findings(self, question: Question) -> Answer:
        return {"findings": [(reason, len(rows)) for reason, rows in self._doubts.rows.items()]}

    def select(self, question: Question) -> Answer:
        """Gives the rows that pass the filters, and the share of the records that has been searched for them."""
        catalog, searched = self.catalog, 1.0
        passes = np.ones(len(catalog), bool)
        filters = (catalog.in_split, question.split), (catalog.in_class, question.label), (catalog.named, question.name)
        for test, wanted in filters:
            if wanted:
                passes &= test(wanted)
        if question.column and question.condition.strip():
            if (search := self._search) is None or search.name != question.column:
                search = self._search = values.ColumnSearch(catalog, question.column)
            passes &= search.matching(question.condition)
            searched = len(search.texts) / max(1, len(catalog))
        rows = self._candidates(question.finding)
        return {"rows": rows[passes[rows]].tolist(), "searched": searched}

    def _candidates(self, finding: str) -> np.ndarray:
        if not finding:
            return np.arange(len(self.catalog))
        if finding == _MARKED:
            return np.flatnonzero(np.isin(self.catalog.images, list(self.marks.read())))
        return np.fromiter(self._doubts.of_row if finding == _ANY_FINDING else self._doubts.rows.get(finding, ()), int)

    def draw(self, question: Question) -> Answer:
        most = cards.FULL if question.full else cards.SMALL._replace(side=question.side)
        drawn = cards.draw_rows(self.catalog, question.rows, most, question.overlays)
        return {"cards": [self._about(row, question.findings) | card for row, card in drawn.items()]}

    def _about(self, row: int, with_findings: bool) -> Answer:
        catalog, contents = self.catalog, self.catalog.contents
        part, shard, position = contents.place(row)
        doubts = self._doubts.of_row.get(row, ()) if with_findings else ()
        return {
            "row": row,
            "image": int(catalog.images[row]),
            "sharers": len(catalog.rows_of_image(row)) - 1,
            "name": f"batch {position:,}" if gallery.is_batch(part.schema) else contents.short_path(row),
            "path": contents.paths[row],
            "place": f"record {position:,} of {shard.name}",
            "split": part.split,
            "size": contents.sizes[row].tolist(),
            "labels": contents.labels(row),
            "may": self.marks.allowed(row)._asdict(),
            "findings": [doubt.as_json(row) for doubt in doubts],
        }

    def mark(self, question: Question) -> Answer:
        for row in question.rows:
            self.marks.set(row, question.labels)
        return self._marked()

    def _marked(self) -> Answer:
        marks = [(image, mark.labels) for image, mark in self.marks.read().items()]
        return {"marks": marks, "command": self.marks.command()}


CALLS: Mapping[str, Callable[[Session, Question], Answer]] = {
    "dataset": Session.describe,
    "findings": Session.count_findings,
    "rows": Session.select,
    "cards": Session.draw,
    "mark": Session.mark,
}
