"""Divides Parquet files of images into pieces and lists their rows, for every job that reads them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith import flags, storage
from shardsmith.common.threads import ordered_map
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import parquet
from shardsmith.formats.parquet import ParquetFile, Span
from shardsmith.samples import Listed
from shardsmith.sources.folders.explored import Explored, explored
from shardsmith.sources.layouts import unless_damaged
from shardsmith.sources.shards.finding import find_shards, hub_splits
from shardsmith.sources.shards.parquet_columns import ParquetColumns, find_columns, image_columns
from shardsmith.sources.table import table_paths
from shardsmith.sources.table.label_columns import Choices, split_in_cell
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.storage import FileRef
from shardsmith.storage.blocks import SequentialBlock
from shardsmith.trees import Tree

PIECE_BYTES, PIECE_ROWS = 64 << 20, 20_000
EXTENSION = ".parquet"


class ParquetRow(NamedTuple):
    number: int
    key: str
    split: str  # by its own cell, or else by its file
    images: tuple[FileRef, ...]  # the image, and then those of further columns
    values: Mapping[str, Any]


class RowGroups(NamedTuple):
    key: str
    file: FileRef
    split: str
    span: Span
    columns: ParquetColumns

    def read(self, plain: Sequence[str | None] = (), images: Sequence[str] = ()) -> Iterator[ParquetRow]:
        """Gives those of the `plain` columns that the file has. `images` are the paths of further columns of bytes."""
        opened, groups, columns = ParquetFile(self.file), self.span.groups, self.columns
        sizes = {path: opened.mean_bytes(path, groups) for path in (columns.content, *images)}
        blocks = {path: SequentialBlock(self.file, parquet.images, (path, groups.start, groups.stop)) for path in sizes}
        apart = {path: _files_apart(opened, path, groups) for path in sizes}
        rows = read_rows(
            opened, [columns.file_name, columns.split, *(name for name in plain if name in columns.plain)], groups
        )
        for place, number in enumerate(self.span.rows):
            row = next(rows, {})
            own = ((row.get(columns.image) or {}).get("path") or "").replace("\\", "/").rpartition("/")[2][-255:]
            name = f"row {number}/{own}".removesuffix("/")
            items = (
                apart[path].get(place)
                or block.item(place, sizes[path], name if path == columns.content else f"row {number}/{path}")
                for path, block in blocks.items()
            )
            split = split_in(row, columns, self.file) or self.split
            yield ParquetRow(number, f"{self.key}/{name}", split, tuple(items), row)


def _files_apart(file: ParquetFile, content: str, groups: range) -> dict[int, FileRef | None]:
    """Finds the images whose cells hold only their paths, by their places among these rows, as a table's are found."""
    cells = {} if file.file.member else file.paths_without_bytes(content, groups)
    root, tidy = table_paths.find_root(file.file.path, cells.values())
    paths: dict[int, str] = {}
    for place, cell in cells.items():
        with suppress(ValueError):  # it is rejected when it is read
            paths |= {place: table_paths.resolve(root, tidy(cell))} if cell.isprintable() else {}
    found = {
        path: each
        for batch in table_paths.divide([*paths.values()])
        for path, each in table_paths.look_up(batch).items()
    }
    return {place: found[path] for place, path in paths.items()}


def read_rows(
    file: ParquetFile, columns: Sequence[str | None], groups: range | None = None
) -> Iterator[dict[str, Any]]:
    try:
        if wanted := list(dict.fromkeys(filter(None, columns))):
            yield from file.read_rows(wanted, groups)
    except Unusable as fault:
        raise ShardsmithError(f"{file.file.location} is damaged: {fault.detail} Download it again.") from None


def split_in(row: Mapping[str, Any], columns: ParquetColumns, file: FileRef) -> str:
    if (cell := row.get(columns.split or "")) is None:
        return ""
    try:
        split = split_in_cell(str(cell), columns.split or "")
        return flags.split_name(str(cell).lower()) if split is None else split
    except ValueError as error:
        raise ShardsmithError(f"Column {columns.split!r} of {file.location}: {error}. Check --split_column.") from None


def pieces_of(key: str, file: ParquetFile, split: str, columns: ParquetColumns) -> list[RowGroups]:
    return [
        RowGroups(key, file.file, split, span, columns) for span in file.spans(columns.content, PIECE_BYTES, PIECE_ROWS)
    ]


def first_file(root: Tree) -> ParquetFile | None:
    """Opens the file that shows what all are like, if the input is Parquet files of images. A test's may be bare."""
    if shards := find_shards(explored(root), EXTENSION, outright=False).shards:
        with unless_damaged():
            opened = ParquetFile(min(shards, key=lambda entry: "test" in entry[0])[1])
            return opened if image_columns(opened) else None
    return None


def divide(root: Tree, path: str, encoding: str | None) -> tuple[list[RowGroups], list[Listed]]:
    """Gives the pieces of Parquet files that have boxes or masks, and accounts for the input's other files."""
    top = root if isinstance(root, Explored) else Explored(root, path)
    found, splits = hub_splits(top, find_shards(top, EXTENSION, outright=True), encoding)
    are_named = len(set(splits.values())) > 1
    options = LabelTable(path=path, columns=Choices(label="none", split="none" if are_named else None))

    def spans(entry: tuple[str, FileRef]) -> list[RowGroups]:
        key, opened = entry[0], ParquetFile(entry[1])
        return pieces_of(
            key, opened, splits[key] if are_named or splits[key] != "train" else "", find_columns(opened, options)
        )

    pieces = [piece for each in ordered_map(spans, found.shards, storage.threads_for(path)) for piece in each]
    return pieces, list(found.list_others())
