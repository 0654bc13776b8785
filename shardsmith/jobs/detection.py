"""Converts images with annotated objects to the records of the TensorFlow Object Detection API."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardsmith import flags
from shardsmith.common.alerts import warn
from shardsmith.common.text import counted
from shardsmith.core.objects import STORED, UPRIGHT
from shardsmith.core.recipe import Check, Recipe
from shardsmith.dataset import manifest
from shardsmith.dataset.draft import Draft
from shardsmith.encoders.boxes import BoxExamples
from shardsmith.encoders.mapping.mapped import mapped
from shardsmith.errors import ShardsmithError
from shardsmith.flags import flag
from shardsmith.formats import label_map
from shardsmith.images.options import TENSOR
from shardsmith.jobs import layout_flags, raster_flags, shared_flags
from shardsmith.jobs.cleaning_flags import CleaningFlags, with_cleaning
from shardsmith.jobs.common_flags import input_of, make_recipe, not_both, refuse
from shardsmith.jobs.newer_flags import as_asked
from shardsmith.jobs.trainers import TrainerReads
from shardsmith.selection import numbering
from shardsmith.selection.class_lists import KeepObjects
from shardsmith.selection.spellings import merge_spellings
from shardsmith.sources.boxes.box_formats import BOX_FORMATS
from shardsmith.sources.boxes.known import LAYOUTS, annotated_images
from shardsmith.sources.boxes.reading import Told

_NEARLY_ALL = 0.8


@dataclass(frozen=True, kw_only=True)
class Detection(CleaningFlags):
    """Reads images with boxes as COCO, VOC, YOLO, CVAT, LabelMe or a table has them, in a folder or a zip."""

    name = "detection"

    annotations: str | None = flag(
        None, "their file, folder or archive; not needed if INPUT holds them", flags.path, setting=False
    )
    input_format: str | None = layout_flags.input_format(*LAYOUTS)
    box_format: str | None = flag(
        None,
        "how boxes are written: xywh, xyxy, yxyx or cxcywh, then n for fractions, or _percent (default: recognised)",
        flags.one_of(*BOX_FORMATS),
        metavar="FORMAT",
        setting=False,
    )
    drawn_on: str | None = flag(
        None,
        "how the labelling tool showed photos that EXIF turns (default: recognised)",
        flags.one_of(UPRIGHT, STORED),
        setting=False,
    )
    split: str | None = shared_flags.split()
    splits: dict[str, float] | None = shared_flags.splits()
    classes: str | None = flag(
        None,
        "the classes to keep: one a line, numbered from 1, or a label map",
        flags.path,
        metavar="FILE",
        setting=False,
    )
    masks: bool = flag(False, "add instance masks, from polygons and run lengths", flags.boolean)
    keypoints: bool = flag(False, "add keypoints, from COCO, YOLO or CVAT", flags.boolean)
    encoding: str = flag("keep", "how images are stored", flags.one_of("keep", "jpeg", "png", TENSOR))
    quality: int | None = shared_flags.quality()
    max_side: int | None = shared_flags.max_side()
    tile: tuple[int, int] | None = raster_flags.tile()
    tile_overlap: int | None = raster_flags.tile_overlap()
    exif: str = shared_flags.exif()
    map: Any = shared_flags.map_function()

    def __post_init__(self) -> None:
        super().__post_init__()
        raster_flags.check(as_asked(self))
        not_both(self, "split", "splits")
        not_both(as_asked(self), "keypoints", "map")
        if self.encoding == "png":
            refuse(self, ["quality"], "is for JPEG, and has no effect with --encoding png")
        if self.box_format and BOX_FORMATS[self.box_format].in_percent:
            refuse(
                self,
                ["masks", "keypoints"],
                "needs points in pixels or fractions, and cannot be used with boxes in percent",
            )

    def recipe(self) -> Recipe:
        job = as_asked(self)
        listed = KeepObjects(job.classes, text_encoding=job.text_encoding) if job.classes else None
        images = job.image_options(
            encoding=job.encoding, quality=job.quality, max_side=job.max_side, apply_exif=job.exif == "apply"
        )
        source = annotated_images(
            input_of(job),
            job.input_format,
            job.annotations,
            split=job.split,
            with_masks=job.masks,
            with_keypoints=job.keypoints,
            told=Told(job.box_format, job.drawn_on, images.apply_exif),
            text_encoding=job.text_encoding,
            classes=job.classes,
            read_elsewhere=(job.classes or "",),
        )
        steps = with_cleaning(job, [listed] if listed else [])
        return make_recipe(
            self,
            source=source,
            steps=steps + raster_flags.steps(job),
            numbering=listed.number if listed else numbering.for_objects,
            encoder=raster_flags.encoder(job, mapped(BoxExamples(images, job.masks, job.keypoints), job.map)),
            checks=[TrainerReads("The Object Detection API", job.compression), _HasObjects(job.max_rejected is None)],
            side_files=job._label_map,
            respell=merge_spellings,
        )

    def _label_map(self, draft: Draft) -> dict[str, bytes]:
        parts = [part for part in draft.manifest.parts.values() if part.job == self.name]
        classes = {name: label for part in parts for name, label in part.classes.items()}
        return {manifest.LABEL_MAP: label_map.serialize(classes)}


@dataclass(frozen=True)
class _HasObjects(Check):
    """Refuses a split whose boxes nearly all miss their images, which would pass for background.

    It only warns if there are no boxes, because a split may hold only backgrounds or be unlabelled.
    """

    refuses: bool  # the user has not set how much may be lost

    def after(self, parts: Sequence[manifest.Part]) -> None:
        for part in parts:
            kept, missed = (part.tallies.get(tally, 0) for tally in ("objects", "dropped_boxes"))
            if missed > _NEARLY_ALL * (kept + missed) and self.refuses:
                raise ShardsmithError(
                    f"In {part.name}, {missed:,} of {counted(kept + missed, 'box', 'boxes')} have no area inside their "
                    "image, so nothing was published. Give --box_format, or check that the images were not resized "
                    "after they were labelled. --max_rejected 0 publishes the images without them."
                )
        if not any(part.tallies.get("objects") for part in parts):
            warn("No image has an object. If some should, check --annotations, --classes and --box_format.")
