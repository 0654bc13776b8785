"""Passes on an existing record as it is, once its images have been decoded."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shardsmith import wire
from shardsmith.core.encoding import SampleEncoder, annotation_digest
from shardsmith.core.existing import Checks
from shardsmith.core.parts import Description, Examined
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.sample_files import prepare_once
from shardsmith.encoders.records import inference
from shardsmith.errors import Unusable
from shardsmith.formats import example_features, record_keys, tfrecord
from shardsmith.formats.example_features import ParsedFeatures, values_of
from shardsmith.images.header import Header, Origin
from shardsmith.images.options import ImageOptions
from shardsmith.samples import Record, Sample
from shardsmith.schema import Field, Schema

if TYPE_CHECKING:
    from shardsmith.images.prepare import PreparedImage

_OF_THE_FILE = {
    *(
        record_keys.FORMAT,
        record_keys.HEIGHT,
        record_keys.WIDTH,
        record_keys.CHANNELS,
        record_keys.SHA256,
        record_keys.SOURCE_ID,
    ),
    *example_features.FILE_NAME_KEYS,
}


@dataclass(frozen=True)
class SameRecords(SampleEncoder):
    """Passes existing records on. It changes one only to remove a GPS position or to renumber its class."""

    options: ImageOptions

    def encode_sample(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        checks, record = sample.annotated(Checks), Record(contents[0], sample)
        if checks.container != "example":
            return self._with_any_images(record, contents)
        features = example_features.features_of(record.payload) or {}
        try:
            for key in checks.other_images:
                images = (self._check(key, value, contents) for value in values_of(features, key, "string") if value)
                if len({(image.height, image.width) for image in images}) > 1 and key == record_keys.OBJECT_MASK:
                    raise Unusable("size_mismatch", f"{key}: the masks differ in size")
            if checks.image:
                record = self._with_image(record, Field(*checks.image), features, contents)
        except Unusable as fault:
            raise Unusable(fault.reason, example_features.named(fault.detail, features)) from None
        if checks.image:
            ids = [checks.label, record_keys.BOX_LABEL] if sample.classes else []
            record = _with_annotation(record, features.keys() - {checks.image[0], *ids, *_OF_THE_FILE})
        return _renumbered(record, checks.label or "", features) if checks.renumbers and sample.labels else record

    def examine(self, sample: Sample, contents: Sequence[bytes]) -> Examined:
        """Gives the first pass the record's image, so that copies are found whatever their labels or names."""
        record, checks = self.encode_sample(sample, contents), sample.annotated(Checks)
        features = example_features.features_of(contents[0]) or {}
        image = features[checks.image[0]][1][0] if checks.image else contents[0]
        _, targets = features.get(checks.label or "", ("", ()))
        return Examined(record, image, None if sample.classes else list(targets) or None)

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        return Description(inference.schema_of(split, run_plan))

    def estimate_bytes(self, sample: Sample) -> int:
        return sample.files[0].size + tfrecord.FRAME_BYTES

    def _check(self, key: str, value: bytes, contents: Sequence[bytes]) -> "PreparedImage":
        from shardsmith.images.prepare import check_image

        try:
            return prepare_once(check_image, value, self.options, contents)
        except Unusable as fault:
            raise Unusable(fault.reason, f"{key}: {fault.detail}") from None

    def _with_image(self, record: Record, field: Field, features: ParsedFeatures, contents: Sequence[bytes]) -> Record:
        value = features[field.key][1][0] if field.encoding == "image" else _decoded(record.payload, field)
        if isinstance(value, bytes):
            return self._with_file(record, self._check(field.key, value, contents), field.key)
        from shardsmith.images.prepare import Pixels

        is_picture = value.dtype == "uint8" and value.size and value.shape[2:] in ((1,), (3,))
        pixels = Pixels(value, Header("RAW", *value.shape[:2]), ()) if is_picture else None
        return record._replace(image=pixels, row={"sha256": hashlib.sha256(value.tobytes()).hexdigest()})

    def _with_file(self, record: Record, image: "PreparedImage", key: str) -> Record:
        """Takes any GPS position out of the record's image, and mends the digest that the record may have of it."""
        from shardsmith.images.prepare import without_location

        if self.options.keep_location or (private := without_location(image)) is image:
            return _seen(record, image)
        features = example_features.features_of(record.payload) or {}
        is_wrapped = features[key][1][0] != image.data
        changed = {key: wire.bytes_feature(wire.string_tensor(private.data) if is_wrapped else private.data)}
        if record_keys.SHA256 in features:
            changed[record_keys.SHA256] = wire.bytes_feature(hashlib.sha256(private.data).hexdigest())
        record = record._replace(payload=wire.with_features(record.payload, changed), repairs=private.repairs)
        return _seen(record, private._replace(source=private.source._replace(origin=Origin(image.data))))

    def _with_any_images(self, record: Record, contents: Sequence[bytes]) -> Record:
        """Checks the frames of a SequenceExample, or a record that is a bare image."""
        from shardsmith.readers import describing

        only, count = None, 0
        for key, values in describing.parse(record.payload).features.items():
            for value in filter(example_features.is_image, values if isinstance(values, list) else ()):
                only, count = self._check(key, value, contents), count + 1
        return _seen(record, only) if only and count == 1 else record


def _with_annotation(record: Record, keys: Collection[str]) -> Record:
    """Notes a digest of the features whose changes `shardsmith diff` could not see otherwise."""
    stored = example_features.serialised(record.payload, sorted(keys)) if keys else b""
    return record._replace(row={**(record.row or {}), **annotation_digest(stored)})


def _seen(record: Record, image: "PreparedImage") -> Record:
    if image.warning:
        record = record._replace(row={"decoder_warning": image.warning}, tallies={"decoder_warnings": 1})
    return record._replace(image=image)


def _decoded(payload: bytes, field: Field) -> Any:
    """Gives bare pixels as a reader would, or the image file that a tensor wraps."""
    from shardsmith.readers import numpy_records

    try:
        return numpy_records.decode(payload, Schema({"image": field}), images=False)["image"]
    except ValueError as error:
        raise Unusable("damaged", str(error)) from None


def _renumbered(record: Record, key: str, features: ParsedFeatures) -> Record:
    old, new = list(values_of(features, key, "int64")), list(record.sample.labels)
    if old == new:
        return record
    moves, changed = dict(zip(old, new, strict=True)), {key: wire.int64_list(new)}
    if of_boxes := values_of(features, record_keys.BOX_LABEL, "int64"):
        changed[record_keys.BOX_LABEL] = wire.int64_list(moves.get(label, label) for label in of_boxes)
    tallies = {**(record.tallies or {}), "renumbered_records": 1}
    return record._replace(payload=wire.with_features(record.payload, changed), tallies=tallies)
