"""Looks into the records themselves, for the gallery, the pixel statistics, and copies side by side."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.dataset.manifest import Draft, Part
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.report import columns, gallery, means, pictures, sampling
from shardsmith.report.contents import Contents, source_row
from shardsmith.report.duplicates import CopyGroup
from shardsmith.report.measuring import Moments, Statistics, moments_of, statistics_of
from shardsmith.report.pictures import Drawn
from shardsmith.storage import FileRef, links

_MOST_PARTS = 6
_SAMPLE = 128  # records, shared among the parts by size
_LEAST_SAMPLE = 32
_SAMPLE_BYTES = {"none": 48 << 20, "gzip": 16 << 20, "zlib": 16 << 20}  # of each part, uncompressed
_SAMPLE_PIXELS = 40_000_000  # unless that is too few to show
_CARDS = 24
_STRIPS = 6
_STRIP_FRAMES = 6
_GROUPS = 6  # of leaks, and again of conflicts
_GROUP_MEMBERS = 3
_LARGEST_SOURCE = 32 << 20


class Card(NamedTuple):
    pictures: Sequence[Drawn]
    title: str
    path: str
    split: str = ""
    values: Sequence[str] = ()  # of its first columns


class PartView(NamedTuple):
    part: Part
    cards: list[Card]
    statistics: list[Statistics]
    columns: list[columns.ColumnSummary]
    undecodable: list[str]


class GroupView(NamedTuple):
    group: CopyGroup
    cards: list[Card]


class _Seen(NamedTuple):
    pictures: list[Drawn]
    moments: dict[str, Moments]
    values: dict[str, columns.Value]


def view_parts(draft: Draft, contents: Contents) -> list[PartView]:
    parts = [part for part in contents.parts if part.records and part.schema.fields][:_MOST_PARTS]
    return [_view_part(draft, contents, part, len(parts)) for part in parts]


def _view_part(draft: Draft, contents: Contents, part: Part, parts: int) -> PartView:
    measures = part.settings.get("check") != "header"
    rows = sampling.sample_rows(
        contents, part, _sample_size(draft, contents, part, None if measures else _CARDS // parts)
    )
    is_wide = part.is_in_time_order or gallery.is_batch(part.schema) or len(gallery.picture_names(part.schema)) > 1
    runs = [[rows[number]] for number in sampling.spread((_STRIPS if is_wide else _CARDS) // parts, len(rows))]
    if part.is_in_time_order:
        runs = _frame_runs(contents, [row for (row,) in runs])
    shown = {row for run in runs for row in run}

    def look(row: int, payload: bytes) -> _Seen | None:
        return _look(part, payload, row in shown, measures)

    seen = sampling.map_records(look, draft, contents, shown.union(rows) if measures else shown)
    good = {row: result for row, result in seen.items() if result}
    cards = []
    for run in runs:
        if drawn := [picture for row in run if row in good for picture in good[row].pictures]:
            card = _card(contents, run[0], drawn)
            values = columns.captions(good[run[0]].values) if len(run) == 1 else ()
            cards.append(card._replace(title=card.title if len(run) == 1 else "", values=values))
    statistics = list(statistics_of(part, [good[row].moments for row in rows if row in good]))
    if len(statistics) == 1 and gallery.holds_one_picture(part):
        name = statistics[0].field
        sampled = {row: good[row].moments[name].mean for row in rows if row in good and name in good[row].moments}
        statistics = [means.refined(draft, contents, part, statistics[0], sampled)]
    undecodable = [contents.short_path(row) for row in sorted(seen.keys() - good.keys())]
    described = columns.describe(part, [good[row].values for row in rows if row in good])
    return PartView(
        part, sorted(cards, key=lambda card: (not card.title, card.title)), statistics, described, undecodable
    )


def _sample_size(draft: Draft, contents: Contents, part: Part, wanted: int | None) -> int:
    rows = contents.rows(part)
    pixels = float(contents.sizes[rows.start : rows.stop].prod(1, np.int64).mean())
    wanted = wanted or max(_LEAST_SAMPLE, _SAMPLE * part.records // len(contents.paths))
    by_bytes = _SAMPLE_BYTES[part.compression] / sampling.record_bytes(draft, part)
    return int(min(wanted, max(1, by_bytes), max(_STRIPS, _SAMPLE_PIXELS / (pixels + 1))))


def _frame_runs(contents: Contents, firsts: list[int]) -> list[list[int]]:
    """Chooses runs of consecutive records, of one shard each, without overlap."""
    runs: list[list[int]] = []
    for first in firsts:
        _, shard, index = contents.place(first)
        start = max(first, runs[-1][-1] + 1) if runs else first
        if run := list(range(start, min(start + _STRIP_FRAMES, first - index + shard.records))):
            runs.append(run)
    return runs


def _look(part: Part, payload: bytes, draws: bool, measures: bool) -> _Seen | None:
    schema = part.schema
    if not draws and gallery.picture_names(schema):  # masks take longer to decode than their image
        names = (*gallery.picture_names(schema), *columns.fields_of(part))
        schema = replace(schema, fields={name: schema.fields[name] for name in names})
    try:
        sample = gallery.decode(payload, schema)
    except ValueError:
        return None
    fields = gallery.image_fields(part, sample)
    drawn = gallery.draw_record(part, sample) if draws else []
    moments = {name: moments_of(values) for name, values in fields.items()} if measures else {}
    return _Seen(drawn, moments, columns.values_of(part, sample))


def view_groups(draft: Draft, contents: Contents, groups: Sequence[CopyGroup]) -> list[GroupView]:
    leaks = [group for group in groups if group.leak][:_GROUPS]
    chosen = leaks + [group for group in groups if not group.leak][:_GROUPS]
    cards = view_rows(draft, contents, [row for group in chosen for row in group.rows[:_GROUP_MEMBERS]])
    return [GroupView(group, [cards[row] for row in group.rows[:_GROUP_MEMBERS]]) for group in chosen]


def view_rows(draft: Draft, contents: Contents, rows: Collection[int]) -> dict[int, Card]:
    """Gives each a card with one picture, if any can be had. One tile would not show what its image looks like."""

    def look(row: int, payload: bytes) -> list[Drawn]:
        seen = _look(contents.part(row), payload, True, False)
        return seen.pictures[:1] if seen else []

    drawn = {row: _from_source(draft, contents, row) for row in rows if contents.part(row).settings.get("tile")}
    drawn |= sampling.map_records(look, draft, contents, [row for row in rows if not drawn.get(row)])
    drawn |= {row: _from_source(draft, contents, row) for row in rows if row not in drawn}
    return {row: _card(contents, row, drawn[row]) for row in rows}


def _from_source(draft: Draft, contents: Contents, row: int) -> list[Drawn]:
    """Draws a record that lies deep in a compressed shard. Only the version that was converted will do."""
    try:
        source = source_row(draft, contents.place(row))
        return draw_file(FileRef(source.path, source.size or 0, source.version or 0), contents.part(row))
    except ShardsmithError:
        return []


def draw_file(file: FileRef, part: Part) -> list[Drawn]:
    """Draws an input like those of this part, which is an image file or a whole record, if it can still be read."""
    from shardsmith.images.options import ImageOptions
    from shardsmith.images.prepare import read_pixels
    from shardsmith.images.tensors import read_values

    if links.is_url(file.path):  # a stranger may have chosen it
        return []
    try:
        data = storage.read(file) if file.size <= _LARGEST_SOURCE else b""
        if (seen := _look(part, data, True, False)) and seen.pictures:
            return seen.pictures[:1]
        if gallery.holds_tensors(part):
            return [gallery.draw_tensor(read_values(data, ImageOptions(bands=part.settings.get("bands"))).array)]
        return [pictures.draw(read_pixels(data, ImageOptions(max_side=448)).array)]
    except (ShardsmithError, Unusable):
        return []


def _card(contents: Contents, row: int, drawn: Sequence[Drawn]) -> Card:
    part, shard, _ = contents.place(row)
    path = shard.name if gallery.is_batch(part.schema) else contents.short_path(row)  # a batch has no one source
    return Card(drawn, ", ".join(contents.labels(row)), path, part.split)
