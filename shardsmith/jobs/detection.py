"""Converts images with annotated objects to the records of the TensorFlow Object Detection API."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardsmith import flags
from shardsmith.checks.trainers import TrainerReads
from shardsmith.common.alerts import warn
from shardsmith.common.text import counted
from shardsmith.core.objects import STORED, UPRIGHT
from shardsmith.core.recipe import Check, Recipe
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Draft
from shardsmith.errors import ShardsmithError
from shardsmith.flags import flag
from shardsmith.formats import label_map, record_keys
from shardsmith.job import input_of, refuse
from shardsmith.jobs.image_job import ImageJob, image_recipe, input_format_flag, loading_options, private_hosts_flag
from shardsmith.jobs.side_file_flags import side_files_of
from shardsmith.selection import numbering
from shardsmith.selection.class_lists import KeepObjects
from shardsmith.selection.spellings import merge_spellings
from shardsmith.sources.boxes.box_formats import BOX_FORMATS
from shardsmith.sources.boxes.known import LAYOUTS, annotated_images
from shardsmith.sources.boxes.reading import Told
from shardsmith.sources.image_columns import WithColumns

_NEARLY_ALL = 0.8


@dataclass(frozen=True, kw_only=True)
class Detection(ImageJob):
    """Reads images with boxes as COCO, VOC, YOLO, CVAT, LabelMe or a table has them, in a folder or a zip."""

    name = "detection"

    annotations: str | None = flag(
        None, "their file, folder or archive; not needed if INPUT holds them", flags.path, setting=False
    )
    input_format: str | None = input_format_flag(*LAYOUTS)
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
    classes: str | None = flag(
        None,
        "the classes to keep: one a line, numbered from 1, or a label map",
        flags.path,
        metavar="FILE",
        setting=False,
    )
    masks: bool = flag(False, "add instance masks, from polygons and run lengths", flags.boolean)
    keypoints: bool = flag(False, "add keypoints, from COCO, YOLO or CVAT", flags.boolean)
    allow_private_hosts: bool = private_hosts_flag()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.box_format and BOX_FORMATS[self.box_format].in_percent:
            refuse(
                self,
                ["masks", "keypoints"],
                "needs points in pixels or fractions, and cannot be used with boxes in percent",
            )

    def recipe(self) -> Recipe:
        from shardsmith.encoders.loaders import ImagesWithObjects
        from shardsmith.layouts.trainers import OBJECT_DETECTION_API

        listed = KeepObjects(self.classes, text_encoding=self.text_encoding) if self.classes else None
        images = loading_options(self)
        source = annotated_images(
            input_of(self),
            self.input_format,
            self.annotations,
            side_files := side_files_of(self, self.classes),
            split=self.split,
            with_masks=self.masks,
            with_keypoints=self.keypoints,
            told=Told(self.box_format, self.drawn_on, images.apply_exif),
            text_encoding=self.text_encoding,
            classes=self.classes,
            wanted=self.wanted,
            read_elsewhere=(self.classes or "",),
        )
        return image_recipe(
            self,
            ImagesWithObjects(images, self.masks, self.keypoints),
            OBJECT_DETECTION_API,
            source=WithColumns(source, self.wanted, side_files) if self.wanted else source,
            steps=[listed] if listed else [],
            numbering=listed.number if listed else numbering.for_objects,
            checks=[TrainerReads("The Object Detection API", self.compression), _HasObjects(self.max_rejected is None)],
            side_files=label_map_file,
            respell=merge_spellings,
        )


def label_map_file(draft: Draft) -> dict[str, bytes]:
    """Gives the label map that the Object Detection API needs, if some part has its labels."""
    labels = ((part, part.schema.fields.get("labels")) for part in draft.manifest.parts.values())
    parts = [part for part, field in labels if field and field.key == record_keys.OBJECT_LABEL]
    classes = {name: label for part in parts for name, label in part.classes.items()}
    return {manifest.LABEL_MAP: label_map.serialize(classes)} if parts else {}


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
