"""Images with COCO or VOC annotations to the records of the TensorFlow Object Detection API."""

import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core.samples import Listed, Record, Sample
from shardsmith.dataset.schema import BOXES, Field, Schema
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.listing import Census
from shardsmith.engine.summary import Summary
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.formats import label_map, tables
from shardsmith.images.options import ImageOptions
from shardsmith.jobs.job import Job, number_classes
from shardsmith.sources.boxes import annotated, coco, voc

if TYPE_CHECKING:
    from shardsmith.dataset.draft import Draft

logger = logging.getLogger(__name__)

Piece = tuple[list[Listed | voc.Pair], dict[str, int] | None]  # with the classes to keep


@dataclass(frozen=True, kw_only=True)
class Detection(Job):
    """Reads the images in INPUT with a COCO JSON file or a folder of VOC XML, or a whole VOC tree."""

    name = "detection"

    annotations: str | None = flag(
        None, "a COCO JSON file or a folder of VOC XML; not needed if INPUT holds the XML", flags.path, setting=False
    )
    split: str | None = flag(
        None, "the split's name (default: train, or a VOC tree's own)", flags.split_name, metavar="NAME", setting=False
    )
    classes: str | None = flag(
        None, "the classes to keep, one a line, numbered from 1", flags.path, metavar="FILE", setting=False
    )
    masks: bool = flag(False, "add instance masks, from COCO's polygons and run lengths", flags.boolean)
    encoding: str = flag("keep", "how images are stored", flags.one_of("keep", "jpeg", "png"))
    quality: int | None = flag(None, "of the JPEGs we encode (default: 95)", flags.integer(1, 100), metavar="Q")
    max_side: int | None = flag(None, "shrink images with a longer side", flags.positive, metavar="N")
    exif: str = flag("apply", "whether images are turned upright", flags.one_of("apply", "ignore"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quality and self.encoding == "png":
            raise UsageError("--quality is for JPEG, and has no effect with --encoding png.")

    def _listed_classes(self) -> dict[str, int] | None:
        if not self.classes:
            return None
        names = tables.read_class_names(self.classes)
        is_background = names[0].strip("_").lower() == "background"  # many lists spell out id 0
        return {name: label for label, name in enumerate(names[is_background:], 1)}

    def find_sources(self) -> Iterator[Piece]:
        wanted = self._listed_classes()
        items = annotated.find_items(self.input, self.annotations, self.output, self.split, self.masks, wanted)
        return ((piece, wanted) for piece in annotated.in_pieces(items))

    def list_source(self, source: Piece) -> Iterator[Listed]:
        items, wanted = source
        return (voc.list_pair(item, wanted) if isinstance(item, voc.Pair) else item for item in items)

    def class_ids(self, census: Census, taken: Mapping[str, int]) -> dict[str, int]:
        if (listed := self._listed_classes()) is not None:
            if empty := [name for name in listed if name not in census.classes]:
                logger.warning("%d classes of %s have no objects; the first is %r.", len(empty), self.classes, empty[0])
            return listed
        if census.facts[annotated.FORMAT] == "voc":
            is_voc = census.classes <= voc.CLASSES.keys() and taken.items() <= voc.CLASSES.items()
            return voc.CLASSES if is_voc and census.classes else number_classes(census.classes, taken, 1)
        categories = census.facts[coco.CATEGORIES]
        if None in categories.values():
            return number_classes(categories, taken, 1)
        if odd := [name for name, label in categories.items() if not 0 < label <= label_map.LARGEST_ID]:
            message = "Class %r has the id %d, which the Object Detection API refuses. --classes numbers them from 1."
            logger.warning(message, odd[0], categories[odd[0]])
        return {**taken, **categories}

    def estimate_bytes(self, sample: Sample) -> int:
        image = super().estimate_bytes(sample)
        image = min(image, self.max_side**2 // 2) if self.max_side else image
        return image + len(sample.classes) * (2000 if self.masks else 35)

    @functools.cached_property
    def _image_options(self) -> ImageOptions:
        return self.image_options(
            encoding=self.encoding, quality=self.quality, max_side=self.max_side, apply_exif=self.exif == "apply"
        )

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        from shardsmith.encoders import boxes

        return boxes.encode(sample, contents[0], self._image_options, self.masks)

    def schema(self, split: str, catalog: Catalog) -> Schema:
        size = ("image/height", "image/width")
        fields = {
            "image": Field("image/encoded", "uint8", (*size, 3), "image"),
            "filename": Field("image/filename", "string"),
            "source_id": Field("image/source_id", "string"),
            "boxes": BOXES,
            "labels": Field("image/object/class/label", "int64", (None,)),
            "class_names": Field("image/object/class/text", "string", (None,)),
        }
        if catalog.facts[annotated.FORMAT] == "coco":
            fields["is_crowd"] = Field("image/object/is_crowd", "int64", (None,))
            fields["areas"] = Field("image/object/area", "float32", (None,))
        else:
            fields |= {name: Field(f"image/object/{name}", "int64", (None,)) for name in ("difficult", "truncated")}
        if self.masks:
            fields["masks"] = Field("image/object/mask", "uint8", (None, *size, 1), "image")
        return Schema(fields)

    def side_files(self, draft: "Draft") -> dict[str, bytes]:
        parts = [part for part in draft.manifest.parts.values() if part.job == self.name]
        classes = {name: label for part in parts for name, label in part.classes.items()}
        return {label_map.FILE: label_map.serialize(classes)}


JOB = Detection


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(Detection(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Detection.name)
