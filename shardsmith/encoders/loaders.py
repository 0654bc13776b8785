"""Makes an example of a sample and its files' bytes: an image with labels, with a mask or with objects, or a tuple."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.core.encoding import annotation_digest
from shardsmith.core.objects import Annotation
from shardsmith.core.parts import RECORD_OVERHEAD, Description, file_bytes
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.sample_files import prepared_ahead
from shardsmith.core.statistics import ClassStats, MaskStats, ObjectStats
from shardsmith.encoders import placing
from shardsmith.errors import Unusable, blaming
from shardsmith.features import ClassLabel, Example, Image, Mask
from shardsmith.images import masks, signatures, signs
from shardsmith.images.header import Repair
from shardsmith.images.mask_reading import COLOURS, WHITE, MaskAnnotation
from shardsmith.images.options import TENSOR, ImageOptions
from shardsmith.samples import Sample
from shardsmith.schema import BOXES, FeatureType, Field, Schema

_BYTES_PER_PIXEL = {"keep": 0.5, "jpeg": 0.5, "png": 1.8, "raw": 3}
_TEXT = Field("", "string")


class Loaded(NamedTuple):
    example: Example
    repairs: tuple[Repair, ...] = ()  # of its annotations
    tallies: Mapping[str, int] = {}
    row: Mapping[str, str] = {}  # for its records' rows in the table of samples


@dataclass(frozen=True)
class Loader:
    options: ImageOptions

    def load(self, sample: Sample, contents: Sequence[bytes]) -> Loaded:
        """Checks the annotations, and leaves the image undecoded. Raises Unusable to reject the sample."""
        raise NotImplementedError

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        """Describes the split's examples. Their fields have no keys yet."""
        raise NotImplementedError

    def estimate_bytes(self, sample: Sample, options: ImageOptions) -> int:
        """Does as `Encoder.estimate_bytes`. `options` have the size that the ops will give the image."""
        return file_bytes(sample)

    def image(self, sample: Sample, contents: Sequence[bytes], number: int = 0) -> Image:
        """Gives the image of one of the sample's files."""
        checked = prepared_ahead(contents, file := contents[number], self.options)
        header = checked.source if checked and checked.is_plain else None
        return Image(file, self.options, sample.files[number].location, None, None, header, contents)

    @property
    def image_field(self) -> Field:
        if self.options.encoding == TENSOR:
            dtype, bands = self.options.kind or ("uint8", None)
            return Field("", dtype, (None, None, bands), "tensor", FeatureType.IMAGE)
        return Field(
            "", "uint8", (None, None, 3), "raw" if self.options.encoding == "raw" else "image", FeatureType.IMAGE
        )


class LabelledImages(Loader):
    def load(self, sample: Sample, contents: Sequence[bytes]) -> Loaded:
        example = {"key": sample.key, "image": self.image(sample, contents), "filename": sample.files[0].name}
        if sample.classes:
            example["class_names"] = ClassLabel(sample.classes)
        return Loaded(example)

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        fields = {"image": self.image_field, "filename": _TEXT}
        earlier = run_plan.earlier[split].schema.fields if split in run_plan.earlier else {}
        labelled = any(owner == split for owner, _ in run_plan.stats.class_sizes)
        if "labels" in earlier or (labelled and run_plan.stats[ClassStats].are_several):
            fields |= {"labels": Field("", "int64", (None,)), "class_names": Field("", "string", (None,))}
            return Description(Schema(fields, supervised=("image", "labels")))
        if labelled:
            fields |= {"label": Field("", "int64"), "class_name": _TEXT}
        return Description(Schema(fields, supervised=("image", "label") if labelled else None))

    def estimate_bytes(self, sample: Sample, options: ImageOptions) -> int:
        stored, per_pixel = file_bytes(sample), _BYTES_PER_PIXEL[options.encoding]
        if options.size:
            return int(options.size[0] * options.size[1] * per_pixel) + RECORD_OVERHEAD
        if options.encoding in ("png", "raw") and not sample.key.lower().endswith((".png", ".bmp")):
            stored = int(stored * per_pixel / _BYTES_PER_PIXEL["jpeg"])
        return min(stored, int(options.max_side**2 * per_pixel) + RECORD_OVERHEAD) if options.max_side else stored


@dataclass(frozen=True)
class MaskedImages(Loader):
    """A sample's files are its image and its mask, and its annotation is a MaskAnnotation."""

    for_ids: bool = False  # iDS stores masks in 32 bits, and no file's name

    def load(self, sample: Sample, contents: Sequence[bytes]) -> Loaded:
        header = (image := self.image(sample, contents)).header
        with blaming(sample.files[1].location):
            ids = masks.read_mask(contents[1], header, self.options, sample.annotated(MaskAnnotation).reading)
            if not (self.for_ids or ids.dtype == "uint8" or 0 <= ids.min() <= ids.max() <= 255):
                detail = f"ids from {ids.min()} to {ids.max()} do not fit DeepLab's 8 bits; the ids layouts hold them"
                raise Unusable("unsupported", detail)
        example = {"key": sample.key, "image": image, "mask": Mask(ids, "int32" if self.for_ids else "uint8")}
        return Loaded(example if self.for_ids else example | {"filename": os.path.splitext(sample.key)[0]})

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        dtype, encoding = ("int32", "tensor") if self.for_ids else ("uint8", "image")
        fields = {"image": self.image_field, "mask": Field("", dtype, (None, None, 1), encoding, FeatureType.MASK)}
        if not self.for_ids:
            fields["filename"] = _TEXT
        # Later runs must take the masks' values for the same.
        earlier, stats = run_plan.earlier[split].info if split in run_plan.earlier else {}, run_plan.stats[MaskStats]
        meanings = {WHITE: stats.white or earlier.get(WHITE), COLOURS: {**earlier.get(COLOURS, {}), **stats.colours}}
        info = {name: value for name, value in meanings.items() if value}
        return Description(Schema(fields, supervised=("image", "mask")), info)

    def estimate_bytes(self, sample: Sample, options: ImageOptions) -> int:
        size, max_side = options.size, options.max_side
        if not (self.for_ids or size or max_side):
            return file_bytes(sample)
        pixels = sample.files[0].size / _BYTES_PER_PIXEL["png" if sample.key.lower().endswith(".png") else "jpeg"]
        pixels = size[0] * size[1] if size else min(pixels, (max_side or pixels) ** 2)
        per_pixel = (16 if options.encoding == "raw" else 4.5) if self.for_ids else 0.55
        return int(pixels * per_pixel) + RECORD_OVERHEAD


@dataclass(frozen=True)
class ImagesWithObjects(Loader):
    """A sample's annotation is an Annotation, from any format."""

    masks: bool = False
    keypoints: bool = False

    def load(self, sample: Sample, contents: Sequence[bytes]) -> Loaded:
        image, annotation = self.image(sample, contents), sample.annotated(Annotation)
        objects, repairs, tallies = placing.place_objects(annotation, sample.classes, image, self.masks, self.keypoints)
        names = {"filename": annotation.filename, "source_id": annotation.source_id}
        row = annotation_digest(placing.as_drawn(sample.classes, annotation.instances))
        return Loaded({"key": sample.key, "image": image, "boxes": objects, **names}, repairs, tallies, row)

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        stats, numbers = run_plan.stats[ObjectStats], Field("", "int64", (None,))
        fields = {"image": self.image_field, "filename": _TEXT, "source_id": _TEXT, "boxes": BOXES, "labels": numbers}
        fields["class_names"] = Field("", "string", (None,))
        if stats.is_voc:
            fields |= {"difficult": numbers, "truncated": numbers}
        else:
            fields |= {"is_crowd": numbers, "areas": Field("", "float32", (None,))}
        if stats.has_groups:
            fields["group_of"] = numbers
        if self.masks:
            fields["masks"] = Field("", "uint8", (None, None, None, 1), "image")
        if self.keypoints:
            fields["keypoints"] = Field("", "float32", (None, stats.keypoints or 0, 2), "columns")
            fields["keypoint_visibility"] = Field("", "int64", (None, stats.keypoints or 0))
        return Description(Schema(fields))

    def estimate_bytes(self, sample: Sample, options: ImageOptions) -> int:
        height, width = options.size or (options.max_side, options.max_side)
        image = min(file_bytes(sample), height * width // 2) if height and width else file_bytes(sample)
        return image + len(sample.classes) * ((2000 if self.masks else 35) + (300 if self.keypoints else 0))


@dataclass(frozen=True)
class ImageTuples(Loader):
    """A sample has a file for each of the `names`. Each image has its own size."""

    names: Sequence[str] = ()

    def load(self, sample: Sample, contents: Sequence[bytes]) -> Loaded:
        example: Example = {}
        repairs: list[Repair] = []
        for number, name in enumerate(self.names):
            with blaming((image := self.image(sample, contents, number)).location):
                if image.file.startswith(signatures.EXR):
                    raise Unusable("unsupported", "an EXR has values that no JPEG or PNG holds; drop --encoding keep")
                stored = image.store()
                if not self.options.pixel_range and any(
                    sign in signs.USED_BITS.values() for sign in stored.source.signs
                ):
                    detail = "readers would get 8 of its 16 bits; drop --encoding keep, or give --pixel_range"
                    raise Unusable("unsupported", detail)
            if example:  # the encoder notes the first image's
                repairs += [repair._replace(detail=f"{name}: {repair.detail}") for repair in stored.repairs]
            example[name] = image
        digests = bytes.fromhex("".join(image.store().source_sha256 for image in example.values()))
        return Loaded(example, tuple(repairs), row={"source_sha256": hashlib.sha256(digests).hexdigest()})

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        pair = (self.names[0], self.names[1]) if len(self.names) == 2 else None
        return Description(Schema(dict.fromkeys(self.names, self.image_field), supervised=pair))
