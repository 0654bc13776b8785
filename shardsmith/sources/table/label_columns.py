"""Which column of a label table is which."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.errors import ShardsmithError
from shardsmith.formats.tables import Row
from shardsmith.images import EXTENSIONS

logger = logging.getLogger(__name__)

SPLIT_WORDS = SPLIT_ALIASES | {"training": "train", "testing": "test", "unassigned": "", "": ""}

# For each role the usual names, then those that count only without a usual one. Case and punctuation are ignored.
_NAMES = {
    "path": (
        "path file filename filepath image imageuri imagepath imagefile imagefilename uri",
        "imagename img imgpath imgname imagegcsuri gcsuri gcspath fname paths files filenames filepaths images",
    ),
    "label": ("label class labels classes", "classname labelname category categories target tag tags"),
    "split": ("split", "set subset partition mluse"),
    "group": ("group", "groupid"),
}
_ID_NAMES = ("imageid", "id")
_PLURALS = ("labels", "classes", "categories", "tags")
_ROWS_TO_SEARCH = 30


class Choices(NamedTuple):
    """What the flags say: a column's name, its number from 1, or "none"."""

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None


class Columns(NamedTuple):
    header: Row | None
    rows: Sequence[Row]
    path: int
    labels: Sequence[int]
    split: int | None
    group: int | None

    @property
    def holds_lists(self) -> bool:
        """Whether the label column's name says that a cell may hold several."""
        return bool(self.header and any(_plain(self.header.cells[column]) in _PLURALS for column in self.labels))


def names_image(cell: str) -> bool:
    _, dot, extension = cell.rpartition(".")
    return bool(dot) and extension.lower() in EXTENSIONS


def _is_path(cell: str) -> bool:
    return names_image(cell) or storage.root(cell) not in ("", "/")


def _with_paths(row: Row, columns: Sequence[int]) -> list[int]:
    return [column for column in columns if column < len(row.cells) and _is_path(row.cells[column])]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def find_columns(table: str, rows: Sequence[Row], choices: Choices) -> Columns:
    rows = _divided_at_spaces(rows)
    header, start = _find_header(rows, choices)
    if start > bool(header):
        logger.info("Taking what stands above line %d of %s for a title.", (header or rows[start]).line, table)
    # Tables that were joined end to end repeat their header.
    rows = [row for row in rows[start:] if not header or row.cells != header.cells]
    if not rows:
        raise ShardsmithError(f"{table} lists no image. Write one path a row.")
    return _by_header(table, header, rows, choices) if header else _by_content(table, rows, choices)


def _divided_at_spaces(rows: Sequence[Row]) -> Sequence[Row]:
    """Caffe's lists: a path, a space and a label."""
    divided = []
    for line, cells in rows:
        found = len(cells) == 1 and re.fullmatch(r"(.*\S)\s+(\S+)", cells[0])
        if not found or not names_image(found[1]) or names_image(found[2]):
            return rows
        divided.append(Row(line, found.groups()))
    return divided


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _find_header(rows: Sequence[Row], choices: Choices) -> tuple[Row | None, int]:
    """The header, if there is one, and the index of the first row of data."""
    top = rows[:_ROWS_TO_SEARCH]
    first = next((index for index, row in enumerate(top) if any(map(_is_path, row.cells))), len(top))
    known = {name for tiers in _NAMES.values() for tier in tiers for name in tier.split()} | {*_ID_NAMES}
    known |= {_plain(choice) for choice in choices if choice and not choice.isdecimal()}
    least = min(2, _filled(top[first])) if first < len(top) else 1  # a title may well be "Labels"
    scores = [sum(_plain(cell) in known for cell in row.cells) if _filled(row) >= least else 0 for row in top[:first]]
    if any(scores):
        index = scores.index(max(scores))
        return rows[index], index + 1
    if first == len(top):  # no path is in sight
        return (None, 0) if not rows or (choices.path or "").isdecimal() else (rows[0], 1)
    if first and _filled(rows[first - 1]) > 1:
        return rows[first - 1], first
    return None, first


def _chosen(table: str, role: str, choice: str, header: Row | None, width: int) -> list[int]:
    names = header.cells if header else ()
    for fold in (str, _plain):
        if matches := [column for column, name in enumerate(names) if fold(name) == fold(choice) != ""]:
            return _only(table, role, header, matches)
    if choice.lower() == "none" and role != "path":
        return []
    if choice.isdecimal() and len(choice) < 6 and 1 <= int(choice) <= width:
        return [int(choice) - 1]
    if role == "label" and "," in choice:
        return [column for one in choice.split(",") for column in _chosen(table, role, one.strip(), header, width)]
    has = f"its header on line {header.line} has {_listed(names)}" if header else "it has no header"
    raise ShardsmithError(
        f"{table} has no column {choice!r}: {has}. Give --{role}_column a name, or a number from 1 to {width}."
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def _only(table: str, role: str, header: Row | None, matches: list[int]) -> list[int]:
    if header and len(matches) > 1:
        rivals = " and ".join(f"{header.cells[column]!r} (column {column + 1})" for column in matches[:2])
        raise ShardsmithError(
            f"Line {header.line} of {table}: both {rivals} could hold the {role}. Choose one with --{role}_column."
        )
    return matches


def _by_header(table: str, header: Row, rows: Sequence[Row], choices: Choices) -> Columns:
    names = [_plain(cell) for cell in header.cells]
    found = {
        role: _chosen(table, role, choice, header, len(names)) for role, choice in choices._asdict().items() if choice
    }
    for role in [role for role in _NAMES if role not in found]:
        free = [column for column in range(len(names)) if not any(column in taken for taken in found.values())]
        tiers = [[column for column in free if names[column] in tier.split()] for tier in _NAMES[role]]
        if role == "path":
            tiers.append(_with_paths(rows[0], free))
            tiers += [[column for column in free if names[column] == name] for name in _ID_NAMES]
        found[role] = _only(table, role, header, next(filter(None, tiers), []))

    where = f"Line {header.line} of {table} has no column that is known to hold"
    if not found["path"]:
        raise ShardsmithError(f"{where} the path, only {_listed(header.cells)}. Name it with --path_column.")
    used = {column for columns in found.values() for column in columns}
    spare = [header.cells[at] for at, name in enumerate(names) if at not in used and name not in ("", *_ID_NAMES)]
    if spare and not found["label"] and not choices.label:
        raise ShardsmithError(
            f"{where} the label, only {_listed(spare)}. Name it with --label_column, or give --label_column none."
        )
    return _columns(header, rows, found)


def _by_content(table: str, rows: Sequence[Row], choices: Choices) -> Columns:
    """`[split,]path[,label...]`, or the same in another order if that is plain to see."""
    width = max(len(row.cells) for row in rows)
    found = {role: _chosen(table, role, choice, None, width) for role, choice in choices._asdict().items() if choice}

    def free() -> list[int]:
        return [column for column in range(width) if not any(column in taken for taken in found.values())]

    def cells(column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in rows]

    def unclear(line: int, cause: str, role: str) -> ShardsmithError:
        return ShardsmithError(
            f"Line {line} of {table} {cause}. Add a header, or give the column's number with --{role}_column."
        )

    if "path" not in found:
        found["path"] = _with_paths(rows[0], free())
        if len(found["path"]) != 1:
            raise unclear(rows[0].line, f"has {len(found['path'])} cells that look like an image's path", "path")
    path = found["path"][0]
    if "split" not in found:
        words = {column: {cell.lower() for cell in cells(column)} - {""} for column in free()[:3]}
        # Before the path and a label, one usual name is enough. Elsewhere `train` may be a class.
        leads = path == 1 and width > 2 and words.get(0, set()) & SPLIT_WORDS.keys()
        whole = [column for column, seen in words.items() if seen and seen <= SPLIT_WORDS.keys()]
        found["split"] = [0] if leads else whole[:1]
    if "label" not in found:
        found["label"] = [column for column in free() if any(cells(column))]
        if len(found["label"]) > 1:
            if found["label"][0] < path:
                raise unclear(rows[0].line, "has a cell before the path that is not a split", "label")
            for line, row in rows:
                numbers = [cell for cell in row[found["label"][1] :] if re.fullmatch(r"[-+]?[\d.,]+", cell)]
                if numbers:
                    raise unclear(line, f"has {numbers[0]!r}, which may be a further label or something else", "label")
    return _columns(None, rows, found)


def _columns(header: Row | None, rows: Sequence[Row], found: dict[str, list[int]]) -> Columns:
    split, group = (next(iter(found.get(role, ())), None) for role in ("split", "group"))
    return Columns(header, rows, found["path"][0], found["label"], split, group)
