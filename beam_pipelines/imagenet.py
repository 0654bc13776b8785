"""The ILSVRC2012 download to the 1024 + 128 shards that ResNet trainers read."""

import functools
import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from beam_pipelines import cli, launch
from shardsmith import flags, storage
from shardsmith.core.samples import Listed, Record, Repair, Sample
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part
from shardsmith.dataset.schema import BOXES, Field, Schema
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.listing import Census
from shardsmith.engine.summary import Summary
from shardsmith.errors import ShardsmithError
from shardsmith.flags import flag
from shardsmith.formats import wire
from shardsmith.images.options import ImageOptions
from shardsmith.jobs.job import Job
from shardsmith.sources.imagenet import boxes, classes, counts, labels, layouts
from shardsmith.sources.imagenet.names import TRAIN, VALIDATION
from shardsmith.storage import archives

logger = logging.getLogger(__name__)

_SHARDS = {TRAIN: 1024, VALIDATION: 128}
_INDEXES = f"{manifest.META}/archives"


@functools.cache
def _constant_features() -> dict[str, wire.Feature]:
    return {
        "image/channels": wire.int64_feature(3),
        "image/colorspace": wire.bytes_feature("RGB"),
        "image/format": wire.bytes_feature("JPEG"),
        **_box_features([], 0),
    }


def _box_features(corners: Sequence[boxes.Corners], label: int) -> dict[str, wire.Feature]:
    features = {
        f"image/object/bbox/{name}": wire.float_list([box[position] for box in corners])
        for position, name in enumerate(boxes.CORNERS)
    }
    return features | {"image/object/bbox/label": wire.int64_list([label] * len(corners))}


@dataclass(frozen=True, kw_only=True)
class ImageNet(Job):
    """Reads the original tars without unpacking them, unpacked folders, or Kaggle's download."""

    name = "imagenet"

    validation_labels: str | None = flag(
        None,
        "the list of synsets, the devkit or Kaggle's CSV (default: found beside the images)",
        flags.path,
        metavar="PATH",
        setting=False,
    )
    synsets: str | None = flag(
        None, "the classes, one a line, each with its names if you like", flags.path, metavar="FILE", setting=False
    )
    boxes: str | None = flag(
        None, "XML files or CSV files of bounding boxes", flags.path, metavar="PATH", setting=False
    )
    allow_partial: bool = flag(False, "accept other counts than ILSVRC2012's", flags.boolean, setting=False)

    def find_sources(self) -> Iterable[classes.Source]:
        indexes = archives.NO_INDEXES
        if self.output:
            indexes = archives.Indexes(storage.join(self.output, _INDEXES), writable=not self.plan)
        texts = labels.read_synsets(self.synsets) if self.synsets else None
        annotations = boxes.find_annotations(self.boxes, indexes) if self.boxes else None
        download = layouts.search_input(self.input, self.output, indexes)
        found = list(classes.find_classes(download, self.input, self.validation_labels))
        return classes.describe(found, texts, annotations)

    def list_source(self, source: classes.Source) -> Iterable[Listed]:
        return classes.list_source(source)

    def class_ids(self, census: Census, taken: Mapping[str, int]) -> dict[str, int]:
        synsets = labels.read_synsets(self.synsets) if self.synsets else {*census.classes, *taken}
        return {synset: label for label, synset in enumerate(sorted(synsets), 1)}

    def check_catalog(self, catalog: Catalog) -> None:
        if self.boxes and not catalog.facts.get(classes.HAS_BOXES):
            raise ShardsmithError(f"No box in {self.boxes} belongs to an image of {self.input}. Check --boxes.")
        if not self.allow_partial:
            self._refuse(counts.listing_faults(catalog, self._whole_splits(), self.max_rejected))
        elif len(catalog.classes) != counts.CLASSES:
            logger.warning(
                "Labels count through %d synsets, so they are not ILSVRC2012's. For those, give --synsets its 1,000.",
                len(catalog.classes),
            )

    def _whole_splits(self) -> list[str]:
        """Those that an earlier run put into the output."""
        stored = manifest.read_stored(self.output) if self.output else None
        parts = manifest.parse(stored, self.output).parts.values() if stored else ()
        return [part.split for part in parts if part.job == self.name and not counts.written_faults([part])]

    def check_parts(self, parts: Sequence[Part]) -> None:
        if not self.allow_partial:
            log = storage.join(self.output, manifest.FAILED_REJECTED)
            self._refuse(
                counts.written_faults(parts), f"Rejected files are listed in {log}; finished shards are kept. "
            )

    def _refuse(self, faults: Sequence[str], more: str = "") -> None:
        if faults:
            message = (
                f"{self.input} is not the whole of ILSVRC2012: {', and '.join(faults)}. {more}"
                "Mend the input, or add --allow_partial."
            )
            if not self.plan:
                raise ShardsmithError(message)
            logger.warning("%s", message)

    def default_shard_count(self, split: str) -> int:
        return _SHARDS[split]

    def shard_name(self, split: str, index: int, count: int) -> str:
        return f"{split}-{index:05d}-of-{count:05d}"

    def shard_patterns(self, split: str) -> Sequence[str]:
        """Model Garden reads `train*` and `valid*`."""
        return [*super().shard_patterns(split), f"{split[:5]}*"]

    @functools.cached_property
    def _image_options(self) -> ImageOptions:
        return self.image_options(encoding="jpeg", conversion_quality=100, lenient=True, apply_exif=False)

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        from shardsmith.images.prepare import prepare_image

        image = prepare_image(contents[0], self._image_options)
        (text, drawn), (label,) = sample.extra, sample.labels
        features = _constant_features() | {
            "image/encoded": wire.bytes_feature(image.data),
            "image/height": wire.int64_feature(image.height),
            "image/width": wire.int64_feature(image.width),
            "image/filename": wire.bytes_feature(sample.files[0].name),
            "image/class/label": wire.int64_feature(label),
            "image/class/synset": wire.bytes_feature(sample.classes[0]),
            "image/class/text": wire.bytes_feature(text),
        }
        facts, tallies = {"sha256": hashlib.sha256(image.data).hexdigest()}, {}
        if corners := boxes.fractions(drawn, image.width, image.height):
            features |= _box_features(corners, label)
            tallies = {"boxes": len(corners), "images_with_boxes": 1}
        if image.warning:
            facts["decoder_warning"], tallies["decoder_warnings"] = image.warning, 1
        repairs = image.repairs
        if image.source.format == "PNG" and not repairs:  # trainers' JPEG operations fail on it
            repairs = (Repair("format", "converted from PNG"),)
        return Record(wire.example(features), sample, repairs, facts, tallies, image)

    def schema(self, split: str, catalog: Catalog) -> Schema:
        fields = {
            "image": Field("image/encoded", "uint8", ("image/height", "image/width", 3), "image"),
            "label": Field("image/class/label", "int64"),
            "class_name": Field("image/class/text", "string"),
            "synset": Field("image/class/synset", "string"),
            "filename": Field("image/filename", "string"),
        }
        return Schema(fields | ({"boxes": BOXES} if self.boxes else {}), supervised=("image", "label"))


JOB = ImageNet


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(ImageNet(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=ImageNet.name)
