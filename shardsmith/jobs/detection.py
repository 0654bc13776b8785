"""Images with COCO or VOC annotations to the records of the TensorFlow Object Detection API."""

from dataclasses import dataclass
from typing import Any

from shardsmith import flags
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import manifest
from shardsmith.dataset.draft import Draft
from shardsmith.encoders.boxes import BoxExamples
from shardsmith.encoders.mapping.mapped import mapped
from shardsmith.flags import flag
from shardsmith.formats import label_map
from shardsmith.jobs import shared_flags
from shardsmith.jobs.common_flags import input_of, make_recipe, refuse
from shardsmith.jobs.job import Job
from shardsmith.jobs.trainers import TrainerReads
from shardsmith.selection import numbering
from shardsmith.selection.class_lists import KeepObjects
from shardsmith.selection.splits import AssignSplits
from shardsmith.sources.boxes.annotated import AnnotatedImages


@dataclass(frozen=True, kw_only=True)
class Detection(Job):
    """Reads the images in INPUT with a COCO JSON file or a folder of VOC XML, or a whole VOC tree."""

    name = "detection"

    annotations: str | None = flag(
        None, "a COCO JSON file or a folder of VOC XML; not needed if INPUT holds the XML", flags.path, setting=False
    )
    split: str | None = shared_flags.split()
    classes: str | None = flag(
        None, "the classes to keep, one a line, numbered from 1", flags.path, metavar="FILE", setting=False
    )
    masks: bool = flag(False, "add instance masks, from COCO's polygons and run lengths", flags.boolean)
    encoding: str = flag("keep", "how images are stored", flags.one_of("keep", "jpeg", "png"))
    quality: int | None = shared_flags.quality()
    max_side: int | None = shared_flags.max_side()
    exif: str = shared_flags.exif()
    map: Any = shared_flags.map_function()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding == "png":
            refuse(self, ["quality"], "is for JPEG, and has no effect with --encoding png")

    def recipe(self) -> Recipe:
        listed = KeepObjects(self.classes, text_encoding=self.text_encoding) if self.classes else None
        images = self.image_options(
            encoding=self.encoding, quality=self.quality, max_side=self.max_side, apply_exif=self.exif == "apply"
        )
        return make_recipe(
            self,
            source=AnnotatedImages(
                input=input_of(self), annotations=self.annotations, split=self.split, with_masks=self.masks
            ),
            steps=[AssignSplits(), *filter(None, [listed])],
            numbering=listed.number if listed else numbering.for_objects,
            encoder=mapped(BoxExamples(images, self.masks), self.map),
            checks=[TrainerReads("The Object Detection API", self.compression)],
            side_files=self._label_map,
        )

    def _label_map(self, draft: Draft) -> dict[str, bytes]:
        parts = [part for part in draft.manifest.parts.values() if part.job == self.name]
        classes = {name: label for part in parts for name, label in part.classes.items()}
        return {manifest.LABEL_MAP: label_map.serialize(classes)}
