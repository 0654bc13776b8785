"""Makes the report's files, for a commit or for a finished dataset."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardsmith import storage
from shardsmith.common.text import counted
from shardsmith.dataset import logs, snapshots
from shardsmith.dataset.logs import FLAGGED, Copies
from shardsmith.dataset.manifest import DUPLICATES, REPORT, Draft, Note
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.formats import json_lines

if TYPE_CHECKING:
    from shardsmith.report.searching import Searched

FILES = (DUPLICATES, FLAGGED, REPORT)


def report_lines(dataset: str, copies: Copies | None, has_report: bool) -> Iterator[str]:
    see = f"see {storage.join(dataset, DUPLICATES)}"
    if copies and copies.leaks:
        yield f"{counted(copies.leaks, 'image leaks', 'images leak')} across splits as duplicates: {see}"
    if copies and copies.conflicts:
        yield f"{counted(copies.conflicts, 'image has', 'images have')} duplicates with conflicting labels: {see}"
    if has_report:
        yield f"report: {storage.join(dataset, REPORT)}"


def flagged_lines(dataset: str) -> list[str]:
    """Gives the summary's line on poor images, from the log that a commit wrote."""
    path = storage.join(dataset, FLAGGED)
    with suppress(NotFoundError):
        if count := storage.read_bytes(path).count(b"\n"):
            return [f"{counted(count, 'image looks', 'images look')} poor: see {path}"]
    return []


@dataclass
class Report:
    """Holds the report's files, and any error that kept one from being made. That need not stop a conversion."""

    files: dict[str, bytes | None] = field(default_factory=lambda: dict.fromkeys(FILES))
    copies: Copies | None = None
    first_leak: tuple[str, ...] = ()
    fault: Exception | None = None


def warm_up() -> None:
    """Loads what a report needs, for a process that has time to spare now."""
    with suppress(Exception):  # `make_report` will meet the fault again, and hand it back
        from shardsmith.report import page

        page.template()


def make_report(draft: Draft, notes: dict[str, list[dict[str, str]]], searched: "Searched | None" = None) -> Report:
    """Makes the report's files.

    `notes` are the logs' lines by their kind. It searches for copies itself, unless `searched` is of this draft.
    """
    report = Report()
    try:
        from shardsmith.report import contents, duplicates, flagging, page

        leaders = searched.leaders(draft) if searched else None
        held, leaders = contents.read_grouped(draft) if leaders is None else (contents.read_contents(draft), leaders)
        found = duplicates.find_duplicates(held, leaders)
        report.files[DUPLICATES] = duplicates.to_json_lines(found, held)
        report.copies = found.copies
        if found.copies.leaks:
            report.first_leak = tuple(held.paths[row] for row in found.groups[0].rows[:2])
        flags = flagging.find_flags(held)
        report.files[FLAGGED] = flagging.to_json_lines(flags, held)
        report.files[REPORT] = page.render(draft, held, found, flags, notes)
    except Exception as fault:
        report.fault = fault
    return report


def stored_copies(dataset: str) -> Copies | None:
    """Counts the harmful copies in the list that an earlier commit wrote."""
    leaks = conflicts = 0
    try:
        for group in json_lines.read(storage.join(dataset, DUPLICATES)):
            leaks += group["leak"]
            conflicts += group["conflict"]
    except (ShardsmithError, KeyError, TypeError):
        return None
    return Copies(leaks, conflicts)


def read_logs(dataset: Draft, unwritten: Mapping[str, bytes] = {}) -> dict[str, list[Note]]:
    """Gives the logs' lines by their kind. `unwritten` has those that are in no file yet, by name."""

    def read(name: str) -> Iterable[Note]:
        if name in unwritten:
            return map(json_lines.parse_value, unwritten[name].splitlines())
        return json_lines.read(dataset.locate(name))

    return {kind: list(read(name)) for kind, name in logs.LOGS.items() if name in dataset.manifest.side_files}


def rebuild(dataset: str | os.PathLike[str]) -> Copies | None:
    """Writes the report's files again, and nothing else."""
    while True:
        found = snapshots.open_version(dataset)
        report = make_report(found, read_logs(found))
        for name, data in report.files.items():
            if data is not None:
                storage.write_bytes(storage.join(snapshots.report_folder(found), name), data)
        if snapshots.open_version(dataset) == found:  # or we may have replaced a newer commit's report
            break
    if report.fault:
        raise report.fault
    return report.copies
