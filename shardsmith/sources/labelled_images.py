"""Labelled images, from a table if the input is one and from folders otherwise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardsmith.core.parts import Source
from shardsmith.core.samples import Listed
from shardsmith.errors import UsageError
from shardsmith.sources.class_folders import Branch, ClassFolders
from shardsmith.sources.table.label_tables import LabelTable


@dataclass(frozen=True)
class LabelledImages(Source):
    table: LabelTable
    folders: ClassFolders
    table_flag: str | None = None  # one that was given, and that only a table has a use for

    def pieces(self) -> Iterator[Any]:
        if self.table.fits():
            return self.table.pieces()
        branches = self.folders.pieces()
        if self.table_flag:
            path = self.table.path
            raise UsageError(
                f"--{self.table_flag} is for a table, and {path} is not a .csv, .tsv, .txt or .jsonl file."
            )
        return branches

    def list_piece(self, piece: Any) -> Iterable[Listed]:
        return (self.folders if isinstance(piece, Branch) else self.table).list_piece(piece)
