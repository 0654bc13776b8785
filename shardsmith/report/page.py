"""Renders the report as one HTML file, which runs no script and loads nothing."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from shardsmith.common.text import counted, format_bytes
from shardsmith.dataset import findings
from shardsmith.dataset.manifest import Counts, Draft, Part
from shardsmith.report import audited, cleaning, notices, viewing
from shardsmith.report.contents import Contents, shorten, without_folders
from shardsmith.report.duplicates import Duplicates
from shardsmith.report.flagging import FlaggedImage
from shardsmith.report.sampling import spread

_CLASS_ROWS = 30
_CLASS_COLUMNS = 4
_COLUMNS = 120
_REASONS = 20
_FILES_A_REASON = 20
_SIDE_EDGES = [1, *(2**power for power in range(4, 14))]


class ClassBalance(NamedTuple):
    parts: list[str]
    classes: int
    rows: list[tuple[str, list[int]] | None]  # None stands for those left out
    largest: list[int]  # in each part
    profile: list[int]  # the first part's sizes, largest first, if there are too many to list


class Reason(NamedTuple):
    name: str
    files: int
    examples: Sequence[Mapping[str, str]]


class Sizes(NamedTuple):
    heights: list[int]  # least, median and greatest
    widths: list[int]
    by_longer_side: list[tuple[str, int]]
    commonest: list[tuple[str, int]]


def class_balance(contents: Contents) -> ClassBalance | None:
    sizes = dict(list(contents.class_sizes.items())[:_CLASS_COLUMNS])
    if not sizes:
        return None
    names = {name for part in contents.parts if part.name in sizes for name in (*part.classes, *sizes[part.name])}
    table = [(name, [counts[name] for counts in sizes.values()]) for name in sorted(names)]
    table.sort(key=lambda row: row[1], reverse=True)
    largest = [max(counts.values()) for counts in sizes.values()]
    if len(table) <= _CLASS_ROWS:
        return ClassBalance(list(sizes), len(table), [*table], largest, [])
    ends = _CLASS_ROWS // 3
    profile = [table[number][1][0] for number in spread(_COLUMNS, len(table))]
    return ClassBalance(list(sizes), len(table), [*table[:ends], None, *table[-ends:]], largest, profile)


def image_sizes(contents: Contents) -> Sizes | None:
    sizes, counts = _counted_sizes(contents.sizes)
    if not len(sizes):
        return None
    bins = np.bincount(np.searchsorted(_SIDE_EDGES, sizes.max(1), "right") - 1, counts).astype(int).tolist()
    names = [f"{low:,} to {high - 1:,}" for low, high in itertools.pairwise(_SIDE_EDGES)]
    bars = list(zip([*names, f"{_SIDE_EDGES[-1]:,} or more"], bins, strict=False))
    commonest = [
        (f"{sizes[number, 1]} \N{MULTIPLICATION SIGN} {sizes[number, 0]}", int(counts[number]))
        for number in np.lexsort((sizes[:, 1], sizes[:, 0], -counts))[:5]
    ]
    first = next(number for number, count in enumerate(bins) if count)
    return Sizes(_range_of(sizes[:, 0], counts), _range_of(sizes[:, 1], counts), bars[first:], commonest)


def _counted_sizes(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives each known size once, and its count. A pair of sides is sorted as one number, which takes least memory."""
    packed, counts = np.unique(sizes.view(np.int64), return_counts=True)
    sizes = packed.view(np.int32).reshape(-1, 2)
    return sizes[sizes[:, 0] > 0], counts[sizes[:, 0] > 0]


def _range_of(sides: np.ndarray, counts: np.ndarray) -> list[int]:
    """Gives the least, the median and the greatest."""
    order = sides.argsort()
    ends = counts[order].cumsum()
    return sides[order[[0, ends.searchsorted(ends[-1] // 2, "right"), -1]]].tolist()


def shard_profile(part: Part) -> list[int]:
    shards = part.shards
    return [shards[number].bytes for number in spread(_COLUMNS, len(shards))]


def by_reason(lines: Sequence[Mapping[str, str]]) -> list[Reason]:
    groups = defaultdict(list)
    for line in lines:
        groups[line["reason"]].append(line)
    counts = Counter({name: len(group) for name, group in sorted(groups.items())})
    return [Reason(name, count, groups[name][:_FILES_A_REASON]) for name, count in counts.most_common(_REASONS)]


_LONGEST_TEXT = 240
_MOST_PARTS = 24
_LISTED_LOGS = ("rejected", "repaired", "changed", "excluded")
# Controls, marks that reorder the text around them, and bytes of a file name that are not UTF-8.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(
    draft: Draft, contents: Contents, duplicates: Duplicates, flags: Sequence[FlaggedImage], notes: notices.Notes
) -> bytes:
    views = viewing.view_parts(draft, contents)
    parts, found = contents.parts, findings.read(draft)
    return (
        template()
        .render(
            name=parts[0].input.rpartition("/")[2] or "Dataset",
            jobs=sorted({part.job for part in parts}),
            parts=parts[:_MOST_PARTS],
            more_parts=len(parts[_MOST_PARTS:]),
            counts=sum((part.counts for part in parts), Counts()),
            records=len(contents.paths),
            shards=[shard for part in parts for shard in part.shards],
            notices=notices.find_all(contents, duplicates, flags, notes, views, found),
            findings=audited.view_findings(draft, contents, found),
            all_findings=len(found),
            confused=audited.confused_pairs(found),
            groups=viewing.view_groups(draft, contents, duplicates.groups),
            dropped=cleaning.view_dropped(draft, contents, notes.get("dropped", ())),
            all_dropped=len(notes.get("dropped", ())),
            poor=cleaning.view_flags(draft, contents, flags),
            all_poor=len(flags),
            compared=contents.digests.any(),
            all_groups=len(duplicates.groups),
            balance=class_balance(contents),
            sizes=image_sizes(contents),
            formats=sorted(contents.formats.items(), key=lambda item: (-item[1], item[0])),
            views=views,
            logs={kind: by_reason(notes[kind]) for kind in _LISTED_LOGS if notes.get(kind)},
            without_folders=without_folders(parts),
            short_path=functools.partial(shorten, parts=parts),
        )
        .encode()
    )


@jinja2.pass_context
def _visible(context: Any, value: Any) -> Any:
    """Shortens all that the template prints and spells out its invisible characters, before it is escaped."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    value = context["without_folders"](value)
    if len(value) > _LONGEST_TEXT:
        value = f"{value[: _LONGEST_TEXT // 2]}…{value[-_LONGEST_TEXT // 2 :]}"
    return _INVISIBLE.sub(lambda found: _spelled(ord(found[0])), value)


def _spelled(code: int) -> str:
    return f"\\x{code & 0xFF:02x}" if code < 0x100 or 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


@functools.cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # it is rendered once, and optimising takes longer than that
    )
    environment.filters |= {
        "n": "{:,}".format,
        "bytes": format_bytes,
        "counted": counted,
        "percent_of": lambda value, whole: f"{100 * value / (whole or 1):.1f}%",
        "figures": lambda values: ", ".join(f"{value:.3f}" if abs(value) < 1e5 else f"{value:.3g}" for value in values),
        "shard_profile": shard_profile,
    }
    return environment.from_string(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
