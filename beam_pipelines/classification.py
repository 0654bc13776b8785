"""Images in class folders, or in a table of paths and labels, to sharded TFRecords."""

import functools
import hashlib
import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core.samples import Listed, Outcome, Record, Sample
from shardsmith.dataset.schema import Field, Schema
from shardsmith.encoders.vectors.embedding import ModelJob
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.listing import Census
from shardsmith.engine.summary import Summary
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.formats import tables, wire
from shardsmith.images.options import ENCODINGS, ImageOptions
from shardsmith.jobs.job import number_classes
from shardsmith.sources import class_folders
from shardsmith.sources.class_folders import Branch
from shardsmith.sources.table import label_tables
from shardsmith.sources.table.label_columns import Choices
from shardsmith.storage import trees

logger = logging.getLogger(__name__)

_BYTES_PER_PIXEL = {"keep": 0.5, "jpeg": 0.5, "png": 1.8, "raw": 3}
_TABLE_FLAGS = ("path_column", "label_column", "split_column", "group_column", "label_separator", "image_root")


def _column_flag(holds: str) -> Any:
    return flag(None, f"the table's column of {holds}, by name or number", metavar="COLUMN", setting=False)


@dataclass(frozen=True, kw_only=True)
class Classification(ModelJob):
    """Reads INPUT/<class>/**/<image>, INPUT/<split>/<class>/**/<image>, a flat folder, or a table of paths."""

    name = "classification"

    splits: dict[str, float] | None = flag(
        None, "divide an input without split folders", flags.fractions, metavar="train=0.9,validation=0.1"
    )
    classes: str | None = flag(
        None, "class names, one a line, in the order of their ids", flags.path, metavar="FILE", setting=False
    )
    label_offset: int = flag(0, "the first class's id", flags.integer(0), metavar="N")
    encoding: str = flag("keep", "how images are stored", flags.one_of(*ENCODINGS))
    quality: int | None = flag(None, "of the JPEGs we encode (default: 95)", flags.integer(1, 100), metavar="Q")
    max_side: int | None = flag(None, "shrink images with a longer side", flags.positive, metavar="N")
    size: tuple[int, int] | None = flag(None, "centre-crop and resize", flags.height_and_width, metavar="HxW")
    exif: str = flag("apply", "whether images are turned upright", flags.one_of("apply", "ignore"))
    path_column: str | None = _column_flag("paths")
    label_column: str | None = _column_flag("labels")
    split_column: str | None = _column_flag("splits")
    group_column: str | None = _column_flag("groups that must not straddle splits")
    label_separator: str | None = flag(
        None, "what divides the labels in a cell: any text, space or none", metavar="TEXT", setting=False
    )
    image_root: str | None = flag(
        None, "where the table's relative paths start (default: its folder)", flags.path, setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size and self.max_side:
            raise UsageError("Give --size or --max_side, not both.")
        if self.quality and self.encoding in ("png", "raw"):
            raise UsageError(f"--quality is for JPEG, and has no effect with --encoding {self.encoding}.")
        if self.model and (self.quality or self.encoding != "keep"):
            raise UsageError("--model stores no image, so --encoding and --quality have no effect.")

    def find_sources(self) -> Iterator[Branch | label_tables.Batch]:
        rename = self._class_finder()
        if label_tables.is_table(self.input):
            columns = Choices(self.path_column, self.label_column, self.split_column, self.group_column)
            options = label_tables.Options(columns, self.label_separator, self.image_root, self.splits, rename)
            yield from label_tables.find_batches(self, options)
            return
        tree = trees.open_tree(self.input, self.output)
        if given := next((name for name in _TABLE_FLAGS if getattr(self, name)), None):
            raise UsageError(f"--{given} is for a table, and {self.input} is not a .csv, .tsv, .txt or .jsonl file.")
        for branch in class_folders.find_branches(tree, self.input, self.splits):
            if rename and branch.class_name is not None:
                name = rename(branch.class_name)
                branch = branch._replace(class_name=name, wanted=name is not None)
            yield branch

    def _class_finder(self) -> Callable[[str], str | None] | None:
        """From a name in the input to its spelling in `--classes`, if it is there."""
        if not self.classes:
            return None
        # macOS spells accents in folder names otherwise than editors do.
        listed = {unicodedata.normalize("NFC", name): name for name in tables.read_class_names(self.classes)}
        return lambda name: listed.get(unicodedata.normalize("NFC", name))

    def list_source(self, source: Branch | label_tables.Batch) -> Iterable[Listed]:
        if isinstance(source, label_tables.Batch):
            return label_tables.list_batch(source)
        return class_folders.list_branch(source, self.splits)

    def class_ids(self, census: Census, taken: Mapping[str, int]) -> dict[str, int]:
        if not self.classes:
            first = min(taken.values(), default=self.label_offset)
            if first != self.label_offset:
                raise UsageError(f"The other parts of {self.output} number their classes from --label_offset {first}.")
            ids = number_classes(census.classes, taken, first)
            odd = [name for name, label in ids.items() if name.lstrip("0") != str(label).lstrip("0")]
            if odd and all(map(str.isdecimal, ids)):
                message = "Classes are names, even if numbers: %r has the id %d. To choose the ids, give --classes."
                logger.warning(message, odd[0], ids[odd[0]])
            return ids
        names = tables.read_class_names(self.classes)
        if skipped := census.skipped.total():
            logger.warning("Skipping %d images whose class is not in %s.", skipped, self.classes)
        if empty := [name for name in names if name not in census.classes]:
            logger.warning("%d classes of %s have no images; the first is %r.", len(empty), self.classes, empty[0])
        return {name: label for label, name in enumerate(names, self.label_offset)}

    def estimate_bytes(self, sample: Sample) -> int:
        stored = super().estimate_bytes(sample)
        if self.model:
            return stored
        if self.size:
            return int(self.size[0] * self.size[1] * _BYTES_PER_PIXEL[self.encoding]) + 350
        if self.encoding in ("png", "raw") and not sample.key.lower().endswith((".png", ".bmp")):
            stored = int(stored * _BYTES_PER_PIXEL[self.encoding] / _BYTES_PER_PIXEL["jpeg"])
        return min(stored, int(self.max_side**2 * _BYTES_PER_PIXEL[self.encoding]) + 350) if self.max_side else stored

    @functools.cached_property
    def _image_options(self) -> ImageOptions:
        resizing = {"max_side": self.max_side, "size": self.size}
        return self.image_options(
            encoding=self.encoding, quality=self.quality, apply_exif=self.exif == "apply", **resizing
        )

    def encode_all(self, samples: Iterable[Sample], threads: int) -> Iterator[Outcome]:
        if self.model:
            return self.encode_vectors(samples, threads, self._image_options, "image/vector", _describe)
        return super().encode_all(samples, threads)

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        from shardsmith.images.prepare import prepare_image

        image = prepare_image(contents[0], self._image_options)
        digest = hashlib.sha256(image.data).hexdigest()
        features = {
            "image/encoded": wire.bytes_feature(image.data),
            "image/format": wire.bytes_feature(image.format),
            "image/height": wire.int64_feature(image.height),
            "image/width": wire.int64_feature(image.width),
            "image/channels": wire.int64_feature(3),
            "image/key/sha256": wire.bytes_feature(digest),
            **_describe(sample),
        }
        return Record(wire.example(features), sample, image.repairs, {"sha256": digest}, image=image)

    def schema(self, split: str, catalog: Catalog) -> Schema:
        shape = (*(self.size or ("image/height", "image/width")), 3)
        fields = {
            "image": Field("image/encoded", "uint8", shape, "raw" if self.encoding == "raw" else "image"),
            "filename": Field("image/filename", "string"),
        }
        if self.model:
            fields["image"] = self.vector_field("image/vector", catalog)
        earlier = catalog.earlier[split].schema.fields if split in catalog.earlier else {}
        labelled = any(owner == split for owner, _ in catalog.census.class_sizes)
        if "labels" in earlier or (labelled and label_tables.SEVERAL_LABELS in catalog.facts):
            fields["labels"] = Field("image/class/label", "int64", (None,))
            fields["class_names"] = Field("image/class/text", "string", (None,))
            return Schema(fields, supervised=("image", "labels"))
        if not labelled:
            return Schema(fields)
        fields |= {"label": Field("image/class/label", "int64"), "class_name": Field("image/class/text", "string")}
        return Schema(fields, supervised=("image", "label"))


def _describe(sample: Sample) -> dict[str, wire.Feature]:
    features = {"image/filename": wire.bytes_feature(sample.files[0].name)}
    if len(sample.classes) == 1:
        features["image/class/label"] = wire.int64_feature(sample.labels[0])
        features["image/class/text"] = wire.bytes_feature(sample.classes[0])
    elif sample.classes:
        features["image/class/label"] = wire.int64_list(sample.labels)
        features["image/class/text"] = wire.bytes_list(sample.classes)
    return features


JOB = Classification


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(Classification(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Classification.name)
