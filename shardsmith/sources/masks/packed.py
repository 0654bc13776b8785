"""Reads masks that are not files of their own: in Parquet, in WebDataset's tars, or as COCO's panoptic segments."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from shardsmith.common.names import split_in_name
from shardsmith.common.threads import batched
from shardsmith.core.statistics import InputStats, understood
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import colour_tables, json_stream, text_files
from shardsmith.formats.parquet import ParquetFile
from shardsmith.images.mask_reading import MaskAnnotation, MaskReading
from shardsmith.samples import Listed, Rejection, Sample, Skipped
from shardsmith.sources import pairing
from shardsmith.sources.boxes.coco import PANOPTIC
from shardsmith.sources.boxes.download import open_file
from shardsmith.sources.folders import branches
from shardsmith.sources.folders.explored import explored
from shardsmith.sources.image_index import ImageIndex, clean_name
from shardsmith.sources.layouts import Fit, InputLayout, unless_damaged
from shardsmith.sources.masks.options import MaskOptions
from shardsmith.sources.masks.pairs import with_meanings
from shardsmith.sources.shards import parquet_columns, parquet_rows
from shardsmith.sources.shards.finding import find_shards
from shardsmith.sources.shards.members import sample_name
from shardsmith.sources.side_files import finding
from shardsmith.storage import FileRef
from shardsmith.trees import Archive, Entry, Tree, is_image

_MASK = re.compile(r"mask|annot|label|seg|(?<![a-z])gt(?![a-z])|truth", re.IGNORECASE)
_VOID = 255  # which trainers ignore


def _sample(key: str, split: str, files: tuple[FileRef, ...], reading: MaskReading | None = None) -> Sample:
    return Sample(key, split, files, annotation=MaskAnnotation(0, reading or MaskReading()))


@dataclass(frozen=True)
class ParquetMasks(InputLayout):
    name: ClassVar[str] = "parquet"
    options: MaskOptions

    def _column(self, file: ParquetFile) -> str | None:
        chosen, columns = self.options.mask_folder, parquet_columns.image_columns(file)
        masks = [name for name in columns if (name == chosen if chosen else _MASK.search(name))]
        return masks[0] if len(columns) > len(masks) == 1 else None

    def fit(self, root: Tree) -> Fit:
        if column := (first := parquet_rows.first_file(root)) and self._column(first):
            return Fit(True, f"its masks are in the column {column!r}")
        return Fit(False, "it has no Parquet files with a column of masks")

    def pieces(self, root: Tree) -> Iterator[Iterable[Listed]]:
        path = self.options.input.path
        spans, listed = parquet_rows.divide(root, path, self.options.text_encoding)
        first: list[Sample] = []
        for span in spans:
            if not (column := self._column(opened := ParquetFile(span.file))):
                raise ShardsmithError(f"{span.file.location} has no column of masks. Name it with --mask_folder.")
            rows = span.read(images=[parquet_columns.content_of(opened, column)])
            samples = [_sample(row.key, row.split, row.images) for row in rows]
            listed += [*samples, understood(f"Reading Parquet files, with masks in column {column!r}.")]
            first = first if first and first[0].split != "test" else samples
        yield [InputStats(has_blocks=True)]
        yield from with_meanings(listed, self.options, looked_at=first)


@dataclass(frozen=True)
class TarMasks(InputLayout):
    """Reads samples such as `0001.jpg` with `0001.mask.png`."""

    name: ClassVar[str] = "webdataset"
    options: MaskOptions

    def fit(self, root: Tree) -> Fit:
        tars = find_shards(explored(root), ".tar", outright=False)
        fits = False
        with unless_damaged():
            listed = self._list(*tars.shards[-1], "") if tars.shards and not tars.images else ()
            fits = any(isinstance(item, Sample) for item in listed)
        return Fit(fits, f"it has {'' if fits else 'no '}tars with members such as NAME.mask.png")

    def pieces(self, root: Tree) -> Iterator[Iterable[Listed]]:
        tars = find_shards(explored(root), ".tar", outright=True)
        splits = tars.splits()
        listed = [item for key, file in tars.shards for item in self._list(key, file, splits[key])]
        yield [understood("Reading WebDataset's tars, with a mask in each sample."), *tars.list_others()]
        yield from with_meanings(listed, self.options)

    def _list(self, tar: str, file: FileRef, split: str) -> Iterator[Listed]:
        samples: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: {"images": [], "masks": []})
        for key, member in Archive(file).walk():
            if is_image(key):
                is_mask = _MASK.search(key.removeprefix(name := sample_name(key)))
                samples[name]["masks" if is_mask else "images"].append((key, member))
            else:
                yield branches.ignored((key, member), split)
        for match in map(pairing.Match, samples.values()):
            yield _sample(f"{tar}/{match.name}", split, match.refs) if match.is_whole else match.rejection(split)


@dataclass(frozen=True)
class Panoptic(InputLayout):
    """Reads `NAME.json`, which gives the class of each segment, beside `NAME/`, whose PNGs number the segments."""

    name: ClassVar[str] = "panoptic"
    options: MaskOptions

    def fit(self, root: Tree) -> Fit:
        fits = not self.options.mask_folder and bool(self._documents(root))
        return Fit(fits, f"it has {'a' if fits else 'no'} JSON file of panoptic segments")

    def _documents(self, root: Tree) -> list[FileRef]:
        files = (file for file in finding.search(explored(root)).candidates if file.name.endswith(".json"))
        return [file for file in files if "panoptic" in file.name or PANOPTIC in text_files.start_of(file)]

    def pieces(self, root: Tree) -> Iterator[Iterable[Listed]]:
        if not (documents := self._documents(root)):
            raise ShardsmithError(f"{self.options.input.path} has no panoptic JSON file. Check --input_format.")
        entries = list(root.walk())
        folders = tuple(file.location.removesuffix(".json") + "/" for file in documents)
        masks = {file.location: file for _, file in entries if file.location.startswith(folders)}
        images = ImageIndex((entry for entry in entries if entry[1].location not in masks), self.options.input.path)
        splits = {file: split_in_name(file.name) or "" for file in documents}
        is_divided = bool(set(splits.values()) - {"", "train"})
        listed = [
            item for file in documents for item in self._list(file, splits[file] if is_divided else "", images, masks)
        ]
        used = {file.location for item in listed if isinstance(item, Sample) for file in item.files}
        read = {file.location for file in documents}
        yield [
            understood(
                f"Reading panoptic segments: masks' ids are their categories', and {_VOID} where there is none."
            ),
            Skipped(sum(is_image(key) and file.location not in used for key, file in entries)),
            *(branches.ignored(entry, "", read) for entry in entries if not is_image(entry[0])),
        ]
        yield from batched(listed, pairing.PIECE)

    def _list(self, file: FileRef, split: str, images: ImageIndex, masks: dict[str, FileRef]) -> Iterator[Listed]:
        names, drawn = {}, []
        try:
            with open_file(file) as stream:
                for key, item in json_stream.list_items(stream, file.location, Any, [], self.options.text_encoding):
                    if key == "images":
                        names[item["id"]] = clean_name(item["file_name"])
                    elif key == "annotations":
                        drawn.append((item["image_id"], item["file_name"], _colours(item["segments_info"])))
            found = images.find_all({id: (name, "") for id, name in names.items()})
            drawn = [(found[id], name, colours) for id, name, colours in drawn]
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, struct.error) as error:
            raise ShardsmithError(f"{file.location} is not in COCO's panoptic format, at {error}. Mend it.") from None
        for key, name, colours in drawn:
            location = f"{file.location.removesuffix('.json')}/{name}"
            if isinstance(key, Unusable):
                yield Rejection(location, key.reason, key.detail, split)
            elif location not in masks:
                yield Rejection(location, "missing", f"{file.name} names it, but there is no such file", split)
            else:
                yield _sample(key, split, (images.files[key], masks[location]), MaskReading(colours))


def _colours(segments: Sequence[dict[str, int]]) -> bytes:
    """A segment's number is red, plus 256 times green, plus 65,536 times blue."""
    ids = {int.from_bytes(int(each["id"]).to_bytes(3, "little")): int(each["category_id"]) for each in segments}
    return colour_tables.pack(({0: _VOID} | ids).items())
