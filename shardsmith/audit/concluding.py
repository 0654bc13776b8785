"""Judges all of a dataset's pictures by their vectors, and writes the findings and the report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shardsmith import storage
from shardsmith.audit import forgetting, judging, vectors
from shardsmith.audit.judging import Verdict
from shardsmith.audit.pictures import PICTURE, WHOLE, AuditPlan, Pictures
from shardsmith.dataset import findings, snapshots
from shardsmith.dataset.findings import Finding, Flaw, Neighbour
from shardsmith.dataset.manifest import META, REPORT
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.report import building, contents


def conclude(plan: AuditPlan, listed: Iterable[Pictures], embedded: Iterable[int]) -> dict[str, Any]:
    """Gives what `--json` prints."""
    dataset, name = plan.version.output, f"{plan.version.output}@{plan.version.version}"
    tables = {each.shard.name: each.table for each in listed}  # a bundle may have run twice
    all_pictures = np.concatenate([np.zeros(0, PICTURE), *tables.values()])
    pictures, measured = with_vectors(plan, np.sort(all_pictures, order=["part", "position", "box_index"]))
    try:
        version = snapshots.open_version(name)
        if version.manifest.parts != plan.version.manifest.parts:
            raise snapshots.purged(dataset, version.version)
        verdicts = judging.judge(measured["vector"], pictures["label"], groups_of(version, pictures), measured["blur"])
        found = _findings(plan, version, pictures, verdicts)
        findings.write(findings.path_of(version), found)
        building.rebuild(name)
        storage.clear_drafts(storage.join(dataset, META))
    finally:
        if snapshots.read_log(dataset)[0] != plan.log:  # a purge may have come between
            forgetting.forget(dataset)
    counts = Counter(each.reason for each in found)
    return {
        "action": "audited",
        "output": dataset,
        "version": version.version,
        "model": plan.embed.source,
        "images": int((pictures["box_index"] == WHOLE).sum()),
        "boxes": int((pictures["box_index"] != WHOLE).sum()),
        "embedded": sum(embedded),
        "undecodable": len(all_pictures) - len(pictures),
        "findings": {flaw.value: counts[flaw] for flaw in Flaw},
        "file": findings.path_of(version),
        "report": storage.join(snapshots.report_folder(version), REPORT),
    }


def with_vectors(plan: AuditPlan, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the pictures that have a vector, and for each its row of vectors."""
    keys, owners = np.unique(pictures["key"], return_inverse=True)
    rows, is_known = vectors.new_table(len(keys), plan.embed.length), np.zeros(len(keys), bool)
    for table in vectors.read_all(plan.folder) if len(keys) else ():
        places = np.searchsorted(keys, table["key"]).clip(max=len(keys) - 1)
        is_wanted = keys[places] == table["key"]
        rows[places[is_wanted]], is_known[places[is_wanted]] = table[is_wanted], True
    return pictures[is_known[owners]], rows[owners[is_known[owners]]]


def groups_of(version: Snapshot, pictures: np.ndarray) -> np.ndarray:
    """Gives one number to all the tiles and boxes of an image and of its copies."""
    held, leaders = contents.read_grouped(version)
    starts = np.array([held.rows(part).start for part in held.parts])
    return leaders[starts[pictures["part"]] + pictures["first"]]


def _findings(plan: AuditPlan, version: Snapshot, pictures: np.ndarray, verdicts: Sequence[Verdict]) -> list[Finding]:
    named = pictures[[row for each in verdicts for row in (each.row, *each.neighbours)]]
    wanted = {(plan.parts[part].name, position) for part, position in named[["part", "position"]].tolist()}
    names = {part.name: findings.class_names(part) for part in plan.parts}
    records = {
        at: {"path": place.row.location, "key": place.row.key, "state": place.state(names[at[0]])}
        for place in findings.all_places(version)
        if (at := (place.part.name, place.position)) in wanted
    }

    def class_name(label: int) -> str | None:
        return plan.classes[label] if label >= 0 else None

    def subject(row: int) -> dict[str, Any]:
        part, position, _, index, box, label, *_ = pictures[row].item()
        of_box = {} if index == WHOLE else {"box": tuple(round(side, 5) for side in box.tolist()), "box_index": index}
        part = plan.parts[part].name
        return records[part, position] | {"part": part, "position": position, "label": class_name(label)} | of_box

    def finding(verdict: Verdict) -> Finding:
        evidence = (
            Neighbour(**subject(row), similarity=round(cosine, 3)) for row, cosine in verdict.neighbours.items()
        )
        return Finding(
            **subject(verdict.row),
            reason=verdict.flaw,
            score=verdict.score,
            suggested=class_name(verdict.suggested),
            neighbours=tuple(evidence),
        )

    return list(map(finding, verdicts))
