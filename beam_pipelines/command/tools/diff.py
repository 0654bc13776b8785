"""Says what was added, removed, edited, relabelled and moved between splits, from A to B. It reads only _meta."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines.command.arguments import Parser
from shardsmith import storage
from shardsmith.common.names import some_of
from shardsmith.common.text import counted, one_line

if TYPE_CHECKING:
    from shardsmith.readers.comparing import ChangedRecord, Comparison
    from shardsmith.readers.holdings import Held

_SAMPLES_SHOWN = 10


def main(words: Sequence[str]) -> int:
    parser = Parser("diff", description=__doc__)
    parser.add_argument("first", metavar="A", help="the earlier dataset, or DATASET@VERSION")
    parser.add_argument("second", metavar="B", help="the later one")
    parser.add_switch("--json", default=False, help="print one JSON document, with every change")
    options = parser.parse_args(words)
    from shardsmith.readers.comparing import compare  # only now, as `--help` loads no NumPy

    comparison = compare(storage.normalize(options.first), storage.normalize(options.second))
    print(json.dumps(_document(comparison), indent=1) if options.json else "\n".join(map(one_line, _lines(comparison))))
    return 0


def _document(comparison: "Comparison") -> dict[str, Any]:
    def described(held: "Held") -> dict[str, Any]:
        return {"path": held.path, "split": held.part.split, "labels": held.labels}

    def entry(change: "ChangedRecord") -> dict[str, Any]:
        return described(change.latest) | ({"was": described(change.old)} if change.old and change.new else {})

    counts = {kind: len(changes) for kind, changes in comparison.changes.items()}
    return {
        "counts": counts | {"unchanged": comparison.unchanged, "uncertain": comparison.uncertain},
        **{kind: list(map(entry, changes)) for kind, changes in comparison.changes.items()},
        "records": comparison.records,
        "class_ids": comparison.class_ids,
        "settings": comparison.settings,
        "same_shards": comparison.has_same_shards,
    }


def _lines(comparison: "Comparison") -> Iterator[str]:
    counts = [f"{len(changes):,} {kind}" for kind, changes in comparison.changes.items()]
    yield ", ".join([*counts, f"{comparison.unchanged:,} unchanged"])
    for kind, changes in comparison.changes.items():
        if changes:
            yield f"{kind}:"
            yield from (f"  {change.latest.name} ({_detail(kind, change)})" for change in changes[:_SAMPLES_SHOWN])
        if more := len(changes[_SAMPLES_SHOWN:]):
            yield f"  and {more:,} more, which --json lists"
    records = {name: pair for name, pair in comparison.records.items() if pair[0] != pair[1]}
    for title, pairs in {
        "records": records,
        "class ids": comparison.class_ids,
        "settings": comparison.settings,
    }.items():
        if pairs:
            yield f"{title}: {_from_and_to(pairs)}"
    if comparison.uncertain:
        yield (
            f"Of {counted(comparison.uncertain, 'sample')} counted as unchanged, the metadata does not tell whether "
            "the image or the annotations differ."
        )
    if comparison.has_same_shards:
        yield "The shards are the same, byte for byte."


def _from_and_to(pairs: Mapping[str, tuple[Any, Any]]) -> str:
    return some_of([f"{name} {json.dumps(old)} -> {json.dumps(new)}" for name, (old, new) in pairs.items()], 8)


def _detail(kind: str, change: "ChangedRecord") -> str:
    old, new = change
    if not (old and new) or kind == "edited":
        return change.latest.part.name
    if kind == "relabelled":
        return "its annotations differ" if old.labels == new.labels else f"{_labels(old)} -> {_labels(new)}"
    return f"{old.part.split} -> {new.part.split}" if kind == "moved" else f"was {old.name}"


def _labels(held: "Held") -> str:
    return (
        some_of([name + (f" x{count}" if count > 1 else "") for name, count in Counter(held.labels).items()])
        or "no label"
    )
