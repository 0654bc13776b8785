"""Lists the images in Parquet files, as Hugging Face publishes datasets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.common.threads import ordered_map
from shardsmith.core.splitting import is_held_out, is_training
from shardsmith.core.statistics import ClassStats, InputStats, understood
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats.parquet import ParquetFile
from shardsmith.samples import Listed, Rejection, Sample, Statistic
from shardsmith.sources.columns import with_columns
from shardsmith.sources.folders.explored import explored
from shardsmith.sources.layouts import Fit, InputLayout, unless_damaged
from shardsmith.sources.shards.finding import ShardInput, find_shards, hub_splits
from shardsmith.sources.shards.labels import ClassNamer, is_missing
from shardsmith.sources.shards.parquet_columns import ParquetColumns, check_found, find_columns, image_columns
from shardsmith.sources.shards.parquet_rows import EXTENSION, RowGroups, pieces_of, read_rows, split_in
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.storage import FileRef
from shardsmith.trees import Tree


class _RowPiece(NamedTuple):
    rows: RowGroups
    labelled: frozenset[str]  # the splits in which a row needs a label, because some have one


class _Footer(NamedTuple):
    file: FileRef
    columns: ParquetColumns
    spans: list[RowGroups]
    labelled: set[str]


@dataclass(frozen=True)
class ParquetImages(InputLayout):
    """Lists the rows from their small columns. Each image is an item of a SequentialBlock of whole row groups."""

    name: ClassVar[str] = "parquet"
    options: LabelTable
    sets_splits: bool = False  # a flag names or deals the splits, so a single one in the files' names gives way
    class_called: Callable[[str], str] | None = None

    def fit(self, root: Tree) -> Fit:
        found = find_shards(explored(root), EXTENSION, outright=False)
        if not found.shards:
            return Fit(False, "it has no Parquet files")
        has_rivals = found.images or any(key.endswith(".tar") for key, _ in found.others)  # as img2dataset writes
        if has_rivals and not _outweighs(found.shards[0][1], len(found.images)):
            return Fit(False, "its images are not in its Parquet files")
        return Fit(True, "it has Parquet files", self._pieces(root, found))

    def pieces(self, root: Tree) -> Iterator[Any]:
        if not (found := find_shards(explored(root), EXTENSION, outright=True)).shards:
            if not storage.stat(self.options.path):
                raise ShardsmithError(f"{self.options.path} has no {EXTENSION} files. Check --input.")
            found = ShardInput(list(root.walk()))
        return self._pieces(root, found)

    def _pieces(self, root: Tree, found: ShardInput) -> Iterator[Any]:
        options = self.options
        given = {
            "group_column": options.columns.group,
            "label_separator": options.separator,
            "image_root": options.root,
        }
        if unused := [flag for flag, value in given.items() if value]:
            raise UsageError(f"--{unused[0]} is for a table of paths, and has no effect on Parquet files.")
        by_column = (options.columns.split or "none").lower() != "none"
        found, splits = hub_splits(explored(root), found, options.text_encoding, needs_splits=not by_column)
        files = found.shards
        if self.sets_splits and len(set(splits.values())) == 1:
            splits = dict.fromkeys(splits, "")

        threads = storage.threads_for(options.path)
        are_named = len(set(splits.values())) > 1
        footers = list(ordered_map(lambda entry: self._footer(*entry, splits[entry[0]], are_named), files, threads))
        check_found(files[0][1].location, [footer.columns for footer in footers], options)
        columns, labelled = _agreed(footers), frozenset(split for footer in footers for split in footer.labelled)
        names = sorted(set(splits.values()) - {""})
        named = f"; the split{'s' if len(names) > 1 else ''} {some_of(names)} by name" if names else ""
        said = understood(f"Reading {counted(len(files), 'Parquet file')}: {columns.describe()}{named}.")
        if columns.unread:
            warn(
                "The column %s holds images too, which are not read. For masks, see `segmentation`.",
                some_of([*map(repr, columns.unread)]),
            )
        yield [said, *_statistics(columns), *found.list_others()]
        yield from (_RowPiece(rows, labelled) for footer in footers for rows in footer.spans)

    def _footer(self, key: str, file: FileRef, split: str, are_named: bool) -> _Footer:
        """`are_named` says that the files' names give several splits."""
        opened = ParquetFile(file)
        columns = find_columns(opened, self.options)
        if columns.split and not self.options.columns.split:
            marked = {split_in(row, columns, file) for row in read_rows(opened, [columns.split])}
            if are_named and is_training(split) and (held_out := sorted(filter(is_held_out, marked))):
                raise ShardsmithError(
                    f"{file.location} is named as {split}, but its column {columns.split!r} puts rows into "
                    f"{held_out[0]}. Give --split_column {columns.split} to go by that, or none to go by the names."
                )
            if are_named or (self.sets_splits and marked == {"train"}):
                unsplit = replace(self.options, columns=self.options.columns._replace(split="none"))
                columns = find_columns(opened, unsplit)
        labelled = set()
        for row in read_rows(opened, [columns.label, columns.split]) if columns.label else ():
            if not is_missing(row[columns.label or ""]):
                labelled.add(split_in(row, columns, file) or split)
                if not columns.split:
                    break
        return _Footer(file, columns, pieces_of(key, opened, split, columns), labelled)

    def list_piece(self, piece: _RowPiece | list[Listed]) -> Iterator[Listed]:
        if isinstance(piece, list):
            yield from piece
            return
        columns = piece.rows.columns
        labels = ClassNamer(columns.class_names.names if columns.class_names else (), self.class_called)
        kept = []
        for number, key, split, (image,), row in piece.rows.read([columns.label, *columns.further.values()]):
            try:
                classes = labels.classes(row.get(columns.label or ""))
                if columns.split and not split:
                    raise Unusable("no_split", f"its cell of {columns.split!r} is empty")
                if not classes and split in piece.labelled and not columns.has_lists:
                    raise Unusable("no_class", f"it has no label, and other rows{split and f' of {split}'} do")
            except Unusable as fault:
                yield Rejection(image.location, fault.reason, fault.detail, split)
            else:
                values = {name: row.get(column) for name, column in columns.further.items()}
                kept.append(
                    (Sample(key, split, (image,), classes), f"row {number} of {piece.rows.file.location}", values)
                )
        wanted = self.options.wanted
        yield from with_columns(wanted, kept) if wanted else (sample for sample, *_ in kept)


def _outweighs(file: FileRef, loose_images: int) -> bool:
    """Says whether a Parquet file has more images in it than there are beside it."""
    with unless_damaged():
        return bool(image_columns(opened := ParquetFile(file))) and opened.rows > loose_images
    return False


def _agreed(footers: Sequence[_Footer]) -> ParquetColumns:
    """Gives the columns of the files that have labels, which must mean the same in all of them."""

    def meaning(columns: ParquetColumns) -> Any:
        return columns.label, columns.has_ids, columns.has_lists, columns.class_names and columns.class_names.names

    first, *others = [footer for footer in footers if footer.labelled] or footers[:1]
    if other := next((footer for footer in others if meaning(footer.columns) != meaning(first.columns)), None):
        raise ShardsmithError(
            f"{first.file.location} and {other.file.location} differ in their class names, or in the column or the "
            "type of their labels. Convert them one at a time, with --classes to keep one list."
        )
    return first.columns


def _statistics(columns: ParquetColumns) -> Iterator[Statistic]:
    yield InputStats(has_blocks=True)
    if columns.has_lists:
        yield ClassStats(are_several=True)
    if columns.class_names:
        yield ClassStats({name: label for label, name in enumerate(columns.class_names.names)})
    elif columns.has_ids:
        yield ClassStats(are_ids=True)
