"""Adds further columns to images that have boxes or masks: from their annotations, and from tables beside them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.common.threads import batched, ordered_map
from shardsmith.core.columns import Wanted
from shardsmith.core.parts import Source
from shardsmith.core.statistics import understood
from shardsmith.errors import ShardsmithError
from shardsmith.samples import Cells, Listed, Rejection, Sample
from shardsmith.sources.columns import RowCells, examine
from shardsmith.sources.folders.explored import explored
from shardsmith.sources.image_index import ImageIndex
from shardsmith.sources.layouts import Recognised, unless_damaged
from shardsmith.sources.side_files import evidence, label_files
from shardsmith.sources.side_files.evidence import SideFiles
from shardsmith.sources.side_files.label_files import LabelFile, TableKind
from shardsmith.sources.table.label_columns import Choices
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.storage import FileRef
from shardsmith.trees import is_hidden

_TABLE = re.compile(r"metadata\.(csv|tsv|jsonl)", re.IGNORECASE)
_AT_ONCE = 10_000


@dataclass(frozen=True)
class WithColumns(Source):
    """Lists all of `source` on one worker, and joins the tables to the columns that its samples have already."""

    source: Recognised
    wanted: Wanted
    side_files: SideFiles

    def pieces(self) -> Iterator[list[Listed]]:
        source = self.source
        lists = ordered_map(
            lambda piece: list(source.list_piece(piece)), source.pieces(), storage.threads_for(source.input.path)
        )
        listed = list(itertools.chain.from_iterable(lists))
        samples = [item for item in listed if isinstance(item, Sample)]
        root = explored(source.input.open())
        files = [file for key, file in root.walk() if _TABLE.fullmatch(file.name) and not is_hidden(key)]
        files = sorted(filter(self.side_files.takes, files)) or [
            file for file in self.side_files.suspects(root) if not evidence.has_boxes(file)
        ]
        index = ImageIndex.of(((sample.files[0], sample.split) for sample in samples), source.input.path)
        tables = [table for file in files if (table := self._read(file, index))]
        read = {table.file.location for table in tables}
        return batched(itertools.chain(evidence.others(listed, read), self._joined(samples, tables)), _AT_ONCE)

    def _joined(self, samples: Sequence[Sample], tables: Sequence[LabelFile]) -> Iterator[Listed]:
        in_tables: dict[str, list[tuple[str, Cells]]] = defaultdict(list)
        available = dict.fromkeys(name for sample in samples for name in sample.rows[0])
        picked = self.wanted.pick(list(available))
        found = set(picked)
        for file, _, columns, images in tables:
            yield understood(f"Further columns are in {file.name}.")
            available |= dict.fromkeys(columns.names or columns.further)
            found |= columns.further.keys()
            earlier = {image: in_tables.pop(image) for image in set(images) & in_tables.keys()}
            for (line, cells), image in zip(columns.rows, images, strict=True):
                row = {name: cells[at] for name, at in columns.further.items() if at < len(cells)}
                for _, before in earlier.get(image) or [("", {})]:
                    in_tables[image].append((f"line {line} of {file.location}", {**before, **row}))
            in_tables.pop("", None)
        if self.wanted.named and not available:
            raise ShardsmithError(
                f"{self.source.input.path} has no further columns for --columns. Put a metadata.csv beside the images, "
                "with their names in a column called file_name."
            )
        self.wanted.check_found(found, self.source.input.path, list(available))

        rows, owners = [], []
        for sample in samples:
            own = {name: sample.rows[0].get(column, "") for name, column in picked.items()}
            given = in_tables.get(sample.location) or [(f"the annotation of {sample.key}", {})]
            for where, written in {tuple(row[1].items()): row for row in given}.values():
                filled = {name: cell for name, cell in written.items() if cell}
                rows.append(RowCells(sample.location, sample.split, where, own | filled))
                owners.append(sample)
        outcomes, stats = examine(self.wanted, rows, is_whole=True)
        yield stats
        for _, group in itertools.groupby(zip(owners, outcomes, strict=True), lambda pair: id(pair[0])):
            (sample, *_), results = zip(*group, strict=True)
            rejection = next((each for each in results if isinstance(each, Rejection)), None)
            yield rejection or sample._replace(extra=list(results) if len(results) > 1 else results[0])

    def _read(self, file: FileRef, index: ImageIndex) -> LabelFile | None:
        """Any table may give columns. A `metadata` one must name images, and speaks of its own folder's first."""
        choices, encoding = Choices(label="none"), self.side_files.text_encoding
        options = LabelTable(path=file.location, columns=choices, text_encoding=encoding, wanted=self.wanted)
        if not _TABLE.fullmatch(file.name):
            with unless_damaged():
                table = label_files.read_table(file, TableKind(""), index, options, None)
                return table if table and table.columns.further else None
            return None
        if table := label_files.read_table(file, TableKind(_TABLE.pattern, is_sure=True), index, options, None):
            folder = file.location.removesuffix(file.name)
            if any(image.startswith(folder) for image in table.images):
                return table._replace(images=[image if image.startswith(folder) else "" for image in table.images])
        return table
