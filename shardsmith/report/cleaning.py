"""Gathers what the page shows of the copies that were dropped, and of the poor images that stay."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.dataset.logs import EXACT_COPY, NEAR_COPY
from shardsmith.dataset.manifest import Draft
from shardsmith.errors import ShardsmithError
from shardsmith.report import viewing
from shardsmith.report.contents import Contents, shorten
from shardsmith.report.flagging import FlaggedImage
from shardsmith.report.viewing import Card
from shardsmith.storage import FileRef, links

Note = Mapping[str, Any]

_GROUPS = 12
_DROPPED_IN_A_GROUP = 2
_FLAGS = 12
_MATCHES = {EXACT_COPY: "exact ", NEAR_COPY: "near "}


class Dropped(NamedTuple):
    """Holds the cards of a kept image and of the copies that were dropped for it."""

    kept: Card
    is_here: bool  # or the one that is kept is in another dataset
    copies: list[Card]
    size: int  # how many were dropped
    match: str  # "exact ", "near " or ""
    conflict: bool


class Poor(NamedTuple):
    flag: FlaggedImage
    card: Card


def view_dropped(draft: Draft, contents: Contents, lines: Sequence[Note]) -> list[Dropped]:
    """Gives some of each reason, and first those whose labels disagree."""
    if not lines:
        return []
    by_kept: dict[str, list[Note]] = defaultdict(list)
    for line in sorted(lines, key=lambda line: not line.get("conflict")):
        by_kept[line["kept"]].append(line)
    groups = list(by_kept.values())
    chosen = in_turns([(group[0]["reason"], group[0].get("conflict")) for group in groups], _GROUPS)
    groups = [groups[number] for number in chosen]
    wanted = {group[0]["kept"] for group in groups}
    rows = dict(reversed([(path, row) for row, path in enumerate(contents.paths) if path in wanted]))
    cards = viewing.view_rows(draft, contents, list(rows.values()))

    def view(group: list[Note]) -> Dropped:
        first = group[0]
        kept = cards[rows[first["kept"]]] if first["kept"] in rows else _card_from_elsewhere(contents, first)
        copies = [_dropped_card(contents, line, kept) for line in group[:_DROPPED_IN_A_GROUP]]
        match = _MATCHES.get(first["reason"], "") if all(line["reason"] == first["reason"] for line in group) else ""
        return Dropped(kept, first["kept"] in rows, copies, len(group), match, bool(first.get("conflict")))

    return list(map(view, groups))


def _card_from_elsewhere(contents: Contents, line: Note) -> Card:
    """Draws an image of another dataset from its source, if that lies where the dropped one does."""
    drawn = []
    with suppress(ShardsmithError):
        is_near = storage.root(line["kept"]) == storage.root(line["path"]) and not links.is_url(line["kept"])
        if is_near and (file := storage.stat(line["kept"])):
            drawn = viewing.draw_file(file, contents.parts[0])
    return Card(drawn, ", ".join(line["kept_labels"]), shorten(line["kept"], contents.parts), line["kept_split"])


def _dropped_card(contents: Contents, line: Note, kept: Card) -> Card:
    drawn = []
    if file := line.get("file"):  # an item of a stream has none, as it cannot be read by itself
        drawn = viewing.draw_file(FileRef(*file[:5])._replace(zip_entry=tuple(file[5])), contents.parts[0])
    if not drawn and line["reason"] == EXACT_COPY:
        drawn = [picture._replace(boxes=(), points=()) for picture in kept.pictures]
    return Card(drawn, ", ".join(line["labels"]), shorten(line["path"], contents.parts), line["split"])


def view_flags(draft: Draft, contents: Contents, flags: Sequence[FlaggedImage]) -> list[Poor]:
    chosen = [flags[number] for number in in_turns([flag.reason for flag in flags], _FLAGS)]
    cards = viewing.view_rows(draft, contents, [flag.row for flag in chosen])
    return [Poor(flag, cards[flag.row]) for flag in chosen]


def in_turns(kinds: Iterable[object], most: int) -> list[int]:
    """Gives up to `most` positions, in order, with as many of each kind as of any other."""
    seen: Counter[object] = Counter()
    turns = []
    for position, kind in enumerate(kinds):
        seen[kind] += 1
        if seen[kind] <= most:
            turns.append((seen[kind], position))
    return sorted(position for _, position in sorted(turns)[:most])
