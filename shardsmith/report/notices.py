"""Finds what a newcomer to the dataset should be told first."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardsmith.common.text import counted
from shardsmith.dataset.findings import Finding
from shardsmith.images import signs
from shardsmith.report.contents import SHELL_SIGNS, Contents, shorten
from shardsmith.report.duplicates import CopyGroup, Duplicates
from shardsmith.report.flagging import FlaggedImage
from shardsmith.report.viewing import PartView

Notes = Mapping[str, Sequence[Mapping[str, Any]]]
"""Holds the lines of the logs, by their kind."""

_EXAMPLES = 3
_FEW_RECORDS = 5
_IMBALANCE = 10
_AWKWARD = re.compile(f"[{re.escape(SHELL_SIGNS)}\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Notice(NamedTuple):
    level: str  # "problem", "warning" or "note"
    title: str
    advice: str
    examples: Sequence[str] = ()
    section: str = ""  # of the page, for more


def find_all(
    contents: Contents,
    duplicates: Duplicates,
    flags: Sequence[FlaggedImage],
    notes: Notes,
    views: Sequence[PartView],
    found: Sequence[Finding],
) -> list[Notice]:
    notices = [
        *_copies(contents, duplicates),
        *_logs(contents, notes),
        *_cleaning(contents, duplicates, flags, notes),
        *_audit(contents, found),
        *_classes(contents),
        *_names(contents),
        *_records(contents, views),
    ]
    return sorted(notices, key=lambda notice: ("problem", "warning", "note").index(notice.level))


def _some(examples: Iterable[str], total: int) -> list[str]:
    shown = [example for example, _ in zip(examples, range(_EXAMPLES), strict=False)]
    return shown + ([f"and {total - len(shown):,} more"] if total > len(shown) else [])


def _copies(contents: Contents, duplicates: Duplicates) -> Iterator[Notice]:
    def pair(group: CopyGroup, differs: Mapping[int, object]) -> str:
        first, *others = differs
        second = next((row for row in others if differs[row] != differs[first]), group.rows[-1])
        return f" {'=' if group.exact else '≈'} ".join(map(contents.short_path, (first, second)))

    if leaks := [group for group in duplicates.groups if group.leak]:
        pairs = (pair(group, {row: contents.part(row).split for row in group.rows}) for group in leaks)
        title = f"{counted(len(leaks), 'image leaks', 'images leak')} across splits"
        advice = "Testing on training images inflates scores. Keep each in one split."
        yield Notice("problem", title, advice, _some(pairs, len(leaks)), "copies")
    if conflicts := [group for group in duplicates.groups if group.conflict]:
        pairs = (
            pair(
                group, {row: contents.labels(row) for row in group.rows if contents.labels(row)} or {group.rows[0]: ()}
            )
            for group in conflicts
        )
        title = f"{counted(len(conflicts), 'image has', 'images have')} conflicting labels"
        advice = "Copies of one image carry different labels. Keep the right one."
        yield Notice("problem", title, advice, _some(pairs, len(conflicts)), "copies")
    if duplicates.harmless:
        title = (
            f"{counted(duplicates.harmless, 'record repeats', 'records repeat')} another of the same split and label"
        )
        yield Notice("note", title, "They leak nothing, but count more than once.")


def _logs(contents: Contents, notes: Notes) -> Iterator[Notice]:
    for kind, level, title, advice in (
        ("rejected", "problem", "rejected", "Not in the dataset. Mend or remove, then run again."),
        ("changed", "warning", "changed or removed since conversion", "The records still hold what was there before."),
        ("repaired", "warning", "repaired", "In the dataset, but not exactly as in the input."),
    ):
        if lines := notes.get(kind):
            firsts = list({line["reason"]: line for line in reversed(lines)}.values())[::-1]
            varied = firsts + [line for line in lines[:_EXAMPLES] if line not in firsts]
            examples = (
                f"{shorten(line['path'], contents.parts)}: {line['detail'] or line['reason']}" for line in varied
            )
            heading = f"{counted(len(lines), 'file was', 'files were')} {title}"
            yield Notice(level, heading, advice, _some(examples, len(lines)), kind)


def _cleaning(
    contents: Contents, duplicates: Duplicates, flags: Sequence[FlaggedImage], notes: Notes
) -> Iterator[Notice]:
    def name(path: str) -> str:
        return shorten(path, contents.parts)

    rows = (row for group in duplicates.groups if group.conflict for row in group.rows)
    told = set(contents.paths.of(rows).values() if notes.get("conflict") else ())
    if conflicts := [line for line in notes.get("conflict", ()) if not told.issuperset(line["paths"])]:
        title = f"{counted(len(conflicts), 'pair of copies disagrees', 'pairs of copies disagree')} in the input"
        advice = "Their labels or annotations differ, so one of each is wrong. All are in conflicts.jsonl."
        pairs = (" ≠ ".join(map(name, line["paths"][:2])) for line in conflicts)
        yield Notice("warning", title, advice, _some(pairs, len(conflicts)), "dropped" if notes.get("dropped") else "")
    if flags:
        kinds = Counter(flag.reason.replace("_", " ") for flag in flags)
        advice = f"{', '.join(f'{count:,} {kind}' for kind, count in kinds.items())}. They stay unless excluded."
        examples = (f"{contents.short_path(flag.row)}: {flag.detail}" for flag in flags)
        title = f"{counted(len(flags), 'image looks', 'images look')} poor"
        yield Notice("warning", title, advice, _some(examples, len(flags)), "poor")
    if dropped := notes.get("dropped"):
        title = f"{counted(len(dropped), 'copy was', 'copies were')} dropped"
        pairs = (f"{name(line['path'])} for {name(line['kept'])}" for line in dropped)
        yield Notice(
            "note",
            title,
            "Each is like an image that stays, here or in another dataset.",
            _some(pairs, len(dropped)),
            "dropped",
        )
    if excluded := notes.get("excluded"):
        title = f"{counted(len(excluded), 'file was', 'files were')} excluded"
        examples = (name(line["path"]) for line in excluded)
        yield Notice(
            "note", title, "The list given to --exclude names them.", _some(examples, len(excluded)), "excluded"
        )


def _audit(contents: Contents, found: Sequence[Finding]) -> Iterator[Notice]:
    if found:
        kinds = Counter(each.reason.replace("_", " ") for each in found)
        advice = f"{', '.join(f'{kind}: {count:,}' for kind, count in kinds.items())}. Look before you edit."
        examples = (shorten(each.path, contents.parts) for each in found)
        title = f"The audit has {counted(len(found), 'finding')}"
        yield Notice("warning", title, advice[0].upper() + advice[1:], _some(examples, len(found)), "audit")


def _classes(contents: Contents) -> Iterator[Notice]:
    by_split: dict[str, Counter[str]] = defaultdict(Counter)
    for part in contents.parts:
        if part.name in contents.class_sizes:
            by_split[part.split] |= contents.class_sizes[part.name]  # a split's parts hold the same images
    if not by_split:
        return
    main = next(iter(by_split))
    sizes = by_split[main]
    typical = statistics.median(sizes.values())
    rare = sorted((size, name) for name, size in sizes.items() if size < max(_FEW_RECORDS, typical / _IMBALANCE))
    if rare:
        title = f"{counted(len(rare), 'class has', 'classes have')} very few images in {main}"
        examples = (f"{name}: {counted(size, 'image')}" for size, name in rare)
        advice = f"Too few to learn from. The median class has {typical:,.0f}."
        yield Notice("warning", title, advice, _some(examples, len(rare)), "classes")
    elif (largest := sizes.most_common(1)[0])[1] >= _IMBALANCE * min(sizes.values()):
        advice = f"The largest has {largest[1] / min(sizes.values()):,.0f} times the images of the smallest."
        example = f"{largest[0]}: {counted(largest[1], 'image')}"
        yield Notice("warning", f"The classes of {main} are unbalanced", advice, [example], "classes")

    known = {name for part in contents.parts if part.name in contents.class_sizes for name in part.classes}
    for split, present in by_split.items():
        if missing := sorted((known if split == main else sizes.keys()) - present.keys()):
            title = f"{counted(len(missing), 'class has', 'classes have')} no images in {split}"
            level, advice = ("warning", "Never learnt.") if split == "train" else ("note", "Never measured there.")
            yield Notice(level, title, advice, _some(missing, len(missing)), "classes")


def _names(contents: Contents) -> Iterator[Notice]:
    if names := sorted(set(filter(_AWKWARD.search, map(contents.short_path, contents.odd_names)))):
        title = f"{counted(len(names), 'file has', 'files have')} an unsafe name"
        advice = "Markup, shell signs or control characters can trip other tools."
        yield Notice("warning", title, advice, _some(names, len(names)))


def _records(contents: Contents, views: Sequence[PartView]) -> Iterator[Notice]:
    if undecodable := [path for view in views for path in view.undecodable]:
        title = f"{counted(len(undecodable), 'sampled record does', 'sampled records do')} not decode"
        advice = "Training would stop there. Convert with --check full, which leaves such files out."
        yield Notice("problem", title, advice, _some(undecodable, len(undecodable)))
    if values := sum(
        part.tallies.get(name, 0) for part in contents.parts for name in ("nan_values", "infinite_values")
    ):
        title = f"{counted(values, 'value is', 'values are')} NaN or infinite"
        yield Notice("warning", title, "They are kept, and can spoil a loss. _meta/sources says in which records.")
    if images := sum(part.tallies.get(signs.NOT_FINITE, 0) for part in contents.parts):
        title = f"{counted(images, 'image holds', 'images hold')} NaN or infinity"
        yield Notice("warning", title, "They are kept, and can spoil a loss. _meta/sources says in which records.")
    if empty := [shard.name for part in contents.parts for shard in part.shards if not shard.records]:
        advice = "A host that reads only empty shards gets no data."
        yield Notice("note", f"{counted(len(empty), 'shard is', 'shards are')} empty", advice, (), "shards")
    if any(part.settings.get("check") == "header" for part in contents.parts):
        advice = "With --check header, damage inside a file and near copies go unseen, and pixels are not measured."
        yield Notice("note", "Images were not decoded", advice)
