"""Encodes an image as the Example that ResNet trainers read."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shardsmith import wire
from shardsmith.core.encoding import SampleEncoder, annotation_digest
from shardsmith.core.parts import Description
from shardsmith.core.plain_images import PlainImages
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.sample_files import prepare_once
from shardsmith.formats import imagenet_boxes, record_keys
from shardsmith.images.header import Repair
from shardsmith.images.options import ImageOptions
from shardsmith.samples import Record, Sample
from shardsmith.schema import BOXES, Field, Schema

if TYPE_CHECKING:
    from shardsmith.images.prepare import PreparedImage

_BYTES_PER_PIXEL = 0.4  # of the square that a shrunk image fits in
_CONSTANTS = {
    record_keys.CHANNELS: wire.int64_feature(3),
    record_keys.COLORSPACE: wire.bytes_feature("RGB"),
    record_keys.FORMAT: wire.bytes_feature("JPEG"),
}


@dataclass(frozen=True)
class ImageNetExamples(SampleEncoder):
    options: ImageOptions
    with_boxes: bool

    @property
    def plain_images(self) -> PlainImages | None:
        if type(self) is not ImageNetExamples:  # a subclass may make other records
            return None
        return PlainImages(self.options, None if self.with_boxes else _serialise_plain)

    def encode_sample(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        from shardsmith.images.prepare import prepare_image

        image = prepare_once(prepare_image, contents[0], self.options, contents)
        drawn, (label,) = sample.annotated(imagenet_boxes.SynsetBoxes).boxes, sample.labels
        corners = imagenet_boxes.fractions(drawn, image.source.width, image.source.height)
        (payload,) = _serialise([sample], [image], _box_features(corners, label) if corners else _no_boxes())
        row, tallies = {"sha256": image.sha256}, {"boxes": len(corners), "images_with_boxes": 1} if corners else {}
        if self.with_boxes:
            row |= annotation_digest(corners)
        if image.warning:
            row["decoder_warning"], tallies["decoder_warnings"] = image.warning, 1
        repairs = image.repairs
        if image.source.format == "PNG" and not repairs:  # trainers' JPEG operations fail on it
            repairs = (Repair("format", "converted from PNG"),)
        return Record(payload, sample, repairs, row, tallies, image)

    def estimate_bytes(self, sample: Sample) -> int:
        stored, max_side = super().estimate_bytes(sample), self.options.max_side
        return min(stored, int(max_side**2 * _BYTES_PER_PIXEL) + 600) if max_side else stored

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        fields = {
            "image": Field(record_keys.ENCODED, "uint8", (record_keys.HEIGHT, record_keys.WIDTH, 3), "image"),
            "label": Field(record_keys.LABEL, "int64"),
            "class_name": Field(record_keys.TEXT, "string"),
            "synset": Field(record_keys.SYNSET, "string"),
            "filename": Field(record_keys.FILENAME, "string"),
        }
        fields |= {"boxes": BOXES} if self.with_boxes else {}
        return Description(Schema(fields, supervised=("image", "label")))


def _serialise_plain(samples: Sequence[Sample], images: "Sequence[PreparedImage]") -> list[bytes | None]:
    """Leaves to `encode_sample` a PNG, which must be logged, and an image with boxes."""
    made = zip(_serialise(samples, images, _no_boxes()), samples, images, strict=True)
    return [
        payload if image.format == "JPEG" and not sample.annotated(imagenet_boxes.SynsetBoxes).boxes else None
        for payload, sample, image in made
    ]


def _serialise(
    samples: Sequence[Sample], images: "Sequence[PreparedImage]", boxes: Mapping[str, wire.Feature]
) -> list[bytes]:
    """Gives each sample's payload. All get the same `boxes`."""
    lists: dict[str, Any] = {
        record_keys.HEIGHT: [(image.height,) for image in images],
        record_keys.WIDTH: [(image.width,) for image in images],
        record_keys.LABEL: [sample.labels for sample in samples],
        record_keys.SYNSET: [sample.classes[:1] for sample in samples],
        record_keys.TEXT: [(sample.annotated(imagenet_boxes.SynsetBoxes).text,) for sample in samples],
    }
    columns = {key: wire.constant_column(key, value, len(samples)) for key, value in {**_CONSTANTS, **boxes}.items()}
    columns[record_keys.ENCODED] = wire.string_column(record_keys.ENCODED, [image.data for image in images])
    columns[record_keys.FILENAME] = wire.string_column(record_keys.FILENAME, [each.files[0].name for each in samples])
    return wire.examples(columns | {key: wire.list_column(key, values) for key, values in lists.items()})


@functools.cache
def _no_boxes() -> dict[str, wire.Feature]:
    return _box_features([], 0)


def _box_features(corners: Sequence[imagenet_boxes.Corners], label: int) -> dict[str, wire.Feature]:
    features = {
        record_keys.BOX + name: wire.float_list([box[position] for box in corners])
        for position, name in enumerate(imagenet_boxes.CORNERS)
    }
    return features | {record_keys.BOX_LABEL: wire.int64_list([label] * len(corners))}
