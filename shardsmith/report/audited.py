"""Gathers what the page shows of an audit: the worst findings beside their evidence, and the classes most confused."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shardsmith.dataset.findings import Finding, Subject
from shardsmith.dataset.manifest import Draft
from shardsmith.images import geometry
from shardsmith.images.preview import preview
from shardsmith.report import gallery, pictures, sampling, viewing
from shardsmith.report.cleaning import in_turns
from shardsmith.report.contents import Contents
from shardsmith.report.pictures import Drawn
from shardsmith.report.viewing import Card

_FINDINGS = 12
_NEIGHBOURS = 2
_PAIRS = 10


class FindingView(NamedTuple):
    finding: Finding
    cards: list[Card]  # its own, and then its neighbours'


class Confusion(NamedTuple):
    first: str
    second: str
    forth: int  # labelled as the first, and taken for the second
    back: int


def confused_pairs(found: Sequence[Finding]) -> list[Confusion]:
    counts = Counter((each.label, each.suggested) for each in found if each.label and each.suggested)
    pairs = [Confusion(first, second, count, counts[second, first]) for (first, second), count in counts.items()]
    pairs = [pair for pair in pairs if (pair.forth, pair.second) > (pair.back, pair.first)]  # each in one direction
    return sorted(pairs, key=lambda pair: (-pair.forth - pair.back, pair))[:_PAIRS]


def view_findings(draft: Draft, contents: Contents, found: Sequence[Finding]) -> list[FindingView]:
    """Gives the worst of each reason."""
    chosen = [found[number] for number in in_turns([each.reason for each in found], _FINDINGS)]
    shown: list[list[Subject]] = [[each, *each.neighbours[:_NEIGHBOURS]] for each in chosen]
    starts = {part.name: contents.rows(part).start for part in contents.parts}
    rows = {subject: starts[subject.part] + subject.position for subjects in shown for subject in subjects}

    def draw(row: int, payload: bytes) -> dict[Subject, Drawn]:
        part = contents.part(row)
        pixels = preview(next(iter(gallery.image_fields(part, gallery.decode(payload, part.schema)).values())))
        own = [subject for subject in rows if rows[subject] == row]
        return {each: pictures.draw(geometry.within(pixels, each.box) if each.box else pixels) for each in own}

    of_records = sampling.map_records(draw, draft, contents, rows.values())
    from_sources = viewing.view_rows(draft, contents, set(rows.values()) - of_records.keys())

    def card(subject: Subject) -> Card:
        row = rows[subject]
        drawn = [of_records[row][subject]] if row in of_records else from_sources[row].pictures
        return Card(drawn, subject.label or "", contents.short_path(row))

    return [FindingView(finding, list(map(card, subjects))) for finding, subjects in zip(chosen, shown, strict=True)]
