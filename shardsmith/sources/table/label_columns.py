"""Finds which column of a label table is which."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import some_of, split_named
from shardsmith.core.columns import Wanted, plain_name
from shardsmith.errors import ShardsmithError, Undecided
from shardsmith.formats.tables import TableRow
from shardsmith.images import EXTENSIONS
from shardsmith.sources.table.marks import read_marks

logger = logging.getLogger(__name__)

# Columns of yes and no, with the split for each answer.
_SPLIT_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("validation", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("train", "test")),
    "istest": ("test", "train"),
}
_HELD_OUT = {"test": ("test", "train")}
# For each role the usual names, then those that count only without an earlier one. Case and punctuation are ignored.
_NAMES = {
    "path": (
        "path file filename filepath image imageuri imagepath imagefile imagefilename uri",
        "imagename img imgpath imgname imagegcsuri gcsuri gcspath fname paths files filenames filepaths images",
    ),
    "label": (
        "label class labels classes",
        "classname labelname category categories target tag tags",
        "classid labelid categoryid",
    ),
    "split": ("split", "set subset partition mluse " + " ".join(_SPLIT_FLAGS)),
    "group": ("group", "groupid"),
}
SPLIT_COLUMNS = frozenset(" ".join(_NAMES["split"]).split())
_ID_NAMES = ("imageid", "id", "imgid", "fileid", "idcode")
_PLURALS = ("labels", "classes", "categories", "tags")
_ROWS_TO_SEARCH = 30
ROBOFLOW_TABLE = "_classes.csv"  # a path, then a column for each class


class NoLabelColumn(Undecided):
    """The table has further columns, but it is not plain that any holds labels."""


class NoSuchColumn(ShardsmithError):
    """The table lacks a column that a flag names."""


class Choices(NamedTuple):
    """Holds what the flags say of each column: its name, its number from 1, or "none"."""

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None


class LabelColumns(NamedTuple):
    header: TableRow | None
    rows: Sequence[TableRow]
    path: int
    labels: Sequence[int]
    split: int | None
    group: int | None
    further: Mapping[str, int] = {}  # those that are stored as they are, by name
    tidy: Callable[[str], str] | None = None  # gives the path of a cell that holds no file's

    @property
    def names(self) -> Sequence[str]:
        return self.header.cells if self.header else ()

    @property
    def width(self) -> int:
        return len(self.names) or max(len(row.cells) for row in self.rows)

    @property
    def holds_lists(self) -> bool:
        """Says whether the label column's name says that a cell may hold several."""
        return bool(self.header and any(plain_name(self.header.cells[column]) in _PLURALS for column in self.labels))

    def like_rows(self, written: Iterable[TableRow]) -> Iterator[TableRow]:
        """Does to any of the table's rows what was done to `rows`: no title, no header, and divided alike."""
        start, header = self.rows[0].line, self.header and self.header.cells
        width = self.width
        for row in written:
            if row.line >= start and row.cells != header:
                yield _divided_at_spaces([row])[0] if len(row.cells) == 1 < width else row

    def label_values(self) -> set[str]:
        return _values(self.rows, self.labels)

    def name(self, column: int) -> str:
        return repr(self.header.cells[column][:40]) if self.header else str(column + 1)

    def describe(self) -> str:
        """Says what each column is taken for, as the object of "The table gives"."""
        roles = {"paths": [self.path], "labels": self.labels, "splits": [self.split], "groups": [self.group]}
        if not any(self.label_values()):
            del roles["labels"]
        clauses = [
            f"{role} in column{'s' if len(names) > 1 else ''} {some_of(names)}"
            for role, columns in roles.items()
            if (names := [self.name(column) for column in columns if column is not None])
        ]
        return "; ".join(clauses + ([] if "labels" in roles else ["no labels"]))


def split_in_cell(cell: str, heading: str = "") -> str | None:
    """Gives the split that a cell names, "" if it says that there is none, and None for any other word."""
    if (
        cell
        and heading
        and (answers := (_SPLIT_FLAGS | _HELD_OUT).get(plain_name(heading)))
        and (marks := read_marks([cell]))
    ):
        return answers[0] if marks[cell] else answers[1]
    return "" if cell.lower() in ("", "unassigned") else split_named(cell)


def _values(rows: Sequence[TableRow], columns: Sequence[int]) -> set[str]:
    return {cells[column] if column < len(cells) else "" for _, cells in rows for column in columns}


def _is_filled(rows: Sequence[TableRow], column: int) -> bool:
    return any(column < len(cells) and cells[column] for _, cells in rows)


def names_image(cell: str) -> bool:
    _, dot, extension = cell.rpartition(".")
    return bool(dot) and extension.lower() in EXTENSIONS


def _is_path(cell: str) -> bool:
    return names_image(cell) or storage.is_in_bucket(cell)


def _with_paths(row: TableRow, columns: Sequence[int]) -> list[int]:
    return [column for column in columns if column < len(row.cells) and _is_path(row.cells[column])]


def locate(names: Iterable[str], header: TableRow | None, width: int) -> dict[str, int]:
    """Gives the column of each name or number that `--columns` or `--target` gave, if the table has it."""
    cells, names = header.cells if header else (), list(names)
    numbered = {name: int(name) - 1 for name in names if name.isdecimal() and len(name) < 6 and 0 < int(name) <= width}
    places = {cell: at for at, cell in reversed(list(enumerate(cells)))}
    return numbered | {name: places[cell] for name, cell in Wanted(dict.fromkeys(names)).pick(cells).items()}


def find_columns(table: str, rows: Sequence[TableRow], choices: Choices, wanted: Wanted | None = None) -> LabelColumns:
    """A column that holds nothing but splits' names gives the splits, whatever it is called."""
    rows = _divided_at_spaces(rows)
    wanted = wanted or Wanted({})
    header, start = _find_header(rows, choices, wanted)
    if start > bool(header):
        logger.info("Taking what stands above line %d of %s for a title.", (header or rows[start]).line, table)
    # Tables that were joined end to end repeat their header.
    rows = [row for row in rows[start:] if not header or row.cells != header.cells]
    if not rows:
        raise ShardsmithError(f"{table} lists no image. Write one path a row.")
    if header:
        return _by_header(table, header, rows, choices, wanted)
    return _by_content(table, rows, choices, wanted)


def _divided_at_spaces(rows: Sequence[TableRow]) -> Sequence[TableRow]:
    """Reads Caffe's lists: a path, a space and a label."""
    divided = []
    for line, cells in rows:
        found = len(cells) == 1 and re.fullmatch(r"(.*\S)\s+(\S+)", cells[0])
        if not found or not names_image(found[1]) or names_image(found[2]):
            return rows
        divided.append(TableRow(line, found.groups()))
    return divided


def _filled(row: TableRow) -> int:
    return sum(map(bool, row.cells))


def _find_header(rows: Sequence[TableRow], choices: Choices, wanted: Wanted) -> tuple[TableRow | None, int]:
    """Gives the header, if there is one, and the index of the first row of data."""
    top = rows[:_ROWS_TO_SEARCH]
    first = next((index for index, row in enumerate(top) if any(map(_is_path, row.cells))), len(top))
    known = {name for tiers in _NAMES.values() for tier in tiers for name in tier.split()} | {*_ID_NAMES}
    known |= {plain_name(choice) for choice in (*choices, *wanted.named) if choice and not choice.isdecimal()}
    least = min(2, _filled(top[first])) if first < len(top) else 1  # a title may well be "Labels"
    scores = [
        sum(plain_name(cell) in known for cell in row.cells) if _filled(row) >= least else 0 for row in top[:first]
    ]
    if any(scores):
        index = scores.index(max(scores))
        return rows[index], index + 1
    if first == len(top):  # no path is in sight
        return (None, 0) if not rows or (choices.path or "").isdecimal() else (rows[0], 1)
    if first and _filled(rows[first - 1]) > 1:
        return rows[first - 1], first
    return None, first


def _chosen(table: str, role: str, choice: str, header: TableRow | None, width: int) -> list[int]:
    names = header.cells if header else ()
    for fold in (str, plain_name):
        if matches := [column for column, name in enumerate(names) if fold(name) == fold(choice) != ""]:
            return _only(table, role, header, matches)
    if choice.lower() == "none" and role != "path":
        return []
    if choice.isdecimal() and len(choice) < 6 and 1 <= int(choice) <= width:
        return [int(choice) - 1]
    if role == "label" and "," in choice:
        return [column for one in choice.split(",") for column in _chosen(table, role, one.strip(), header, width)]
    has = f"its header on line {header.line} has {_listed(names)}" if header else "it has no header"
    raise NoSuchColumn(
        f"{table} has no column {choice!r}: {has}. Give --{role}_column a name, or a number from 1 to {width}."
    )


def _listed(names: Sequence[str]) -> str:
    return some_of([repr(name[:40]) for name in names], 12)


def _only(table: str, role: str, header: TableRow | None, matches: list[int]) -> list[int]:
    if header and len(matches) > 1:
        rivals = " and ".join(f"{header.cells[column]!r} (column {column + 1})" for column in matches[:2])
        raise ShardsmithError(
            f"Line {header.line} of {table}: both {rivals} could hold the {role}. Choose one with --{role}_column."
        )
    return matches


def _by_header(
    table: str, header: TableRow, rows: Sequence[TableRow], choices: Choices, wanted: Wanted
) -> LabelColumns:
    names = [plain_name(cell) for cell in header.cells]
    found = {
        role: _chosen(table, role, choice, header, len(names)) for role, choice in choices._asdict().items() if choice
    }
    found["target"] = list(locate(wanted.targets, header, len(names)).values())

    def free() -> list[int]:
        taken = {column for columns in found.values() for column in columns}
        return [column for column in range(len(names)) if column not in taken]

    for role in [role for role in _NAMES if role not in found]:
        tiers = [[column for column in free() if names[column] in tier.split()] for tier in _NAMES[role]]
        if role == "path":
            tiers.append(_with_paths(rows[0], free()))
            tiers += [[column for column in free() if names[column] == name] for name in _ID_NAMES]
        if role == "label":
            if table.rpartition("/")[2] == ROBOFLOW_TABLE and read_marks(_values(rows, free())):
                found[role] = free()
                continue
            tiers = [[column for column in tier if _is_filled(rows, column)] for tier in tiers]
            tiers = tiers[:1] if wanted.targets else tiers  # beside a price, a `category` is just a column
        found[role] = _only(table, role, header, next(filter(None, tiers), []))

    where = f"Line {header.line} of {table} has no column that is known to hold"
    if not found["path"]:
        raise ShardsmithError(f"{where} the path, only {_listed(header.cells)}. Name it with --path_column.")
    if not found["split"] and not choices.split:
        found["split"] = _only(table, "split", header, [column for column in free() if _holds_splits(rows, column)])
    if found["label"] and not (found["split"] or choices.split):  # beside labels, yes or no under `test` is no class
        found["split"] = [at for at in free() if names[at] in _HELD_OUT and read_marks(_values(rows, [at]))][:1]
    spare = [column for column in free() if names[column] not in ("", *_ID_NAMES) and _is_filled(rows, column)]
    stored = set(locate(wanted.named, header, len(names)).values())
    spare = [column for column in spare if column not in stored]
    if spare and not (found["label"] or choices.label or wanted.targets):
        if _is_one_hot(rows, spare):
            found["label"] = spare
        elif not wanted.takes_all:
            error = _no_labels(where, header, spare, free())
            values = {header.cells[at]: _values(rows, [at]) for at in spare}
            repeated = [name for name, own in values.items() if 1 < len(own) < len(rows)]
            likely = (name for name in repeated if all(re.fullmatch(r"[\w -]+", cell) for cell in values[name]))
            error.choices = {f"take the labels from {name!r}": {"label_column": name} for name in likely}
            raise error

    return _columns(header, rows, found)


def _holds_splits(rows: Sequence[TableRow], column: int) -> bool:
    if not all(split_in_cell(cell) for cell in _values(rows[:1], [column])):
        return False
    splits = {split_named(cell) for cell in _values(rows, [column])}
    return "train" in splits and len(splits) > 1 and None not in splits


def _is_one_hot(rows: Sequence[TableRow], columns: Sequence[int]) -> bool:
    """Says whether every row marks just one of these columns. Any other pattern might be flags of some kind."""
    marks = read_marks(_values(rows, columns)) if len(columns) > 1 else None
    return bool(marks and all(sum(marks[cells[at]] for at in columns if at < len(cells)) == 1 for _, cells in rows))


def _no_labels(where: str, header: TableRow, spare: Sequence[int], free: Sequence[int]) -> NoLabelColumn:
    usual = " ".join(_NAMES["label"]).split()
    empty = [f" ({header.cells[column]!r} is empty)" for column in free if plain_name(header.cells[column]) in usual]
    return NoLabelColumn(
        f"{where} the label{''.join(empty[:1])}, only {_listed([header.cells[column] for column in spare])}. Name it "
        "with --label_column, with commas between if each class has a column, or give --label_column none. For a "
        "number or a text to predict, give --target NAME; --columns all stores them all as they are."
    )


def _by_content(table: str, rows: Sequence[TableRow], choices: Choices, wanted: Wanted) -> LabelColumns:
    """Takes the columns for `[split,]path[,label...]`, or the same in another order if that is plain to see."""
    width = max(len(row.cells) for row in rows)
    found = {role: _chosen(table, role, choice, None, width) for role, choice in choices._asdict().items() if choice}
    found["stored"] = list(locate(wanted.named, None, width).values())

    def free() -> list[int]:
        return [column for column in range(width) if not any(column in taken for taken in found.values())]

    def cells(column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in rows]

    def unclear(line: int, cause: str, role: str) -> Undecided:
        error = Undecided(
            f"Line {line} of {table} {cause}. Add a header, or give the column's number with --{role}_column."
        )
        first = [at + 1 for at in found.get("label", ()) if at > found["path"][0]][:1] if role == "label" else []
        error.choices = {f"take the labels from column {number}": {"label_column": str(number)} for number in first}
        return error

    if "path" not in found:
        found["path"] = _with_paths(rows[0], free())
        if len(found["path"]) != 1:
            raise unclear(rows[0].line, f"has {len(found['path'])} cells that look like an image's path", "path")
    path = found["path"][0]
    if "split" not in found:
        known = {column: [split_in_cell(cell) is not None for cell in {*cells(column)} - {""}] for column in free()[:3]}
        # Before the path and a label, one usual name is enough. Elsewhere `train` may be a class.
        leads = path == 1 and width > 2 and any(known.get(0, ()))
        whole = [column for column, seen in known.items() if seen and all(seen)]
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


def _columns(header: TableRow | None, rows: Sequence[TableRow], found: dict[str, list[int]]) -> LabelColumns:
    split, group = (next(iter(found.get(role, ())), None) for role in ("split", "group"))
    return LabelColumns(header, rows, found["path"][0], found["label"], split, group)
