"""Gathers all that casts doubt on a record: an audit's findings, its copies, and the report's poor images."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.text import counted
from shardsmith.dataset import findings, snapshots
from shardsmith.dataset.findings import Subject
from shardsmith.dataset.manifest import DUPLICATES
from shardsmith.errors import NotFoundError
from shardsmith.formats import json_lines
from shardsmith.report import flagging
from shardsmith.viewer.catalog import Catalog

_MOST_COPIES = 11  # shown of a group

Corners = tuple[float, float, float, float]


class Exhibit(NamedTuple):
    """Is a record, or one box of it, that is shown as evidence."""

    row: int
    box: Corners | None = None
    label: str | None = None  # of the box


class Doubt(NamedTuple):
    reason: str
    detail: str
    evidence: tuple[Exhibit, ...] = ()  # a group of copies shares one, so it may hold the record itself
    suggested: str | None = None
    box: Corners | None = None
    label: str | None = None  # of the box

    def as_json(self, row: int) -> dict[str, Any]:
        others = [each._asdict() for each in self.evidence if each.box or each.row != row]
        return self._asdict() | {"row": row, "evidence": others}


class Doubts:
    def __init__(self, catalog: Catalog) -> None:
        self.of_row: dict[int, list[Doubt]] = defaultdict(list)
        self.rows: dict[str, dict[int, None]] = defaultdict(dict)  # by reason, the most doubtful first
        for source in (_audited, _harmful_copies, _exact_copies, _flagged):
            for row, doubt in source(catalog):
                self.of_row[row].append(doubt)
                self.rows[doubt.reason][row] = None


def _audited(catalog: Catalog) -> Iterator[tuple[int, Doubt]]:
    starts = {part.name: catalog.contents.rows(part).start for part in catalog.contents.parts}

    def exhibit(subject: Subject) -> Exhibit:
        return Exhibit(starts[subject.part] + subject.position, subject.box, subject.label if subject.box else None)

    for finding in findings.read(catalog.snapshot):
        (row, box, label), evidence = exhibit(finding), tuple(map(exhibit, finding.neighbours))
        yield row, Doubt(finding.reason, f"score {finding.score:.2f}", evidence, finding.suggested, box, label)


def _harmful_copies(catalog: Catalog) -> Iterator[tuple[int, Doubt]]:
    version = catalog.snapshot
    is_kept = DUPLICATES in version.manifest.side_files
    path = version.locate(DUPLICATES) if is_kept else storage.join(snapshots.report_folder(version), DUPLICATES)
    with suppress(NotFoundError):  # an edit leaves a large dataset without it
        for group in json_lines.read(path):
            rows = [row for row in map(catalog.row_of, group["paths"]) if row is not None]
            evidence, count = tuple(map(Exhibit, rows[:_MOST_COPIES])), f"{group['count']:,} {group['match']} copies"
            for reason, harm in (("leak", "in different splits"), ("conflict", "with different labels")):
                if group[reason]:
                    yield from ((row, Doubt(reason, f"{count} {harm}", evidence)) for row in rows)


def _exact_copies(catalog: Catalog) -> Iterator[tuple[int, Doubt]]:
    for image in np.unique(catalog.images[catalog.images != catalog.files]).tolist():
        rows = np.unique(catalog.files[catalog.rows_of_image(image)]).tolist()
        doubt = Doubt(
            "exact_copy", f"one image under {counted(len(rows), 'name')}", tuple(map(Exhibit, rows[:_MOST_COPIES]))
        )
        yield from ((row, doubt) for row in rows)


def _flagged(catalog: Catalog) -> Iterator[tuple[int, Doubt]]:
    return ((flag.row, Doubt(flag.reason, flag.detail)) for flag in flagging.find_flags(catalog.contents))
