"""Pairs COCO files with the images."""

import re
from dataclasses import dataclass

from shardsmith.common.alerts import warn
from shardsmith.common.text import counted
from shardsmith.core.objects import COCO, UPRIGHT
from shardsmith.errors import UsageError
from shardsmith.formats import recognising
from shardsmith.sources.boxes import labelme
from shardsmith.sources.boxes.box_formats import BOX_FORMATS
from shardsmith.sources.boxes.coco_files import CocoFile, read_document
from shardsmith.sources.boxes.coco_objects import CocoObjects, Id, Share
from shardsmith.sources.boxes.documents import Described, DocumentContents, Documents
from shardsmith.sources.boxes.download import Download
from shardsmith.sources.boxes.reading import Told
from shardsmith.sources.boxes.table_columns import has_boxes
from shardsmith.sources.image_index import ImageIndex
from shardsmith.storage import FileRef
from shardsmith.trees import Entry

PANOPTIC = '"segments_info"'
_CONTENT = re.compile(r'"(images|annotations|categories)"\s*:\s*\[(?!\s*["0-9])')
_OBJECT = re.compile('"(bbox|segmentation|keypoints)"')
_SURE_NAME = re.compile(r"(instances|person_keypoints)_.*\.json|.*\.coco\.json")
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "stuff_")
_OTHER_FORMATS = (".xml", ".csv", ".tsv", ".yaml", ".yml", ".data", ".names")
# Detectron's values of `bbox_mode`, which are written as their numbers or their names.
_MODE_NAMES = ("XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS")
_BOX_MODES = {
    spelling: box_format
    for number, box_format in enumerate(("xyxy", "xywh", "xyxyn", "xywhn", "cxcywh_degrees"))
    for spelling in (str(number), _MODE_NAMES[number], f"BoxMode.{_MODE_NAMES[number]}")
}


def is_coco(start: str) -> bool:
    labels_images = '"category_id"' in start[: -1000 if len(start) > 10_000 else None] and not _OBJECT.search(start)
    has_other_keys = '"filename"' in start and '"file_name"' not in start and '"category_id"' not in start
    is_foreign = labels_images or has_other_keys or PANOPTIC in start or recognising.foreign_format("", start)
    return start.startswith("{") and bool(_CONTENT.search(start)) and not is_foreign


@dataclass(frozen=True, kw_only=True)
class Coco(Documents):
    name = COCO
    extensions = (".json",)
    noun = "COCO JSON file"

    def candidates(self, download: Download) -> list[Entry]:
        """Gives the JSON files of objects.

        Where there are files of both instances and keypoints, `--keypoints` chooses.
        """
        files = [entry for entry in super().candidates(download) if not entry[1].name.startswith(_OTHER_TASKS)]
        poses = [entry for entry in files if entry[1].name.startswith("person_keypoints_")]
        has_both = poses and any(file.name.startswith("instances_") for _, file in files)
        return [entry for entry in files if (entry in poses) == self.with_keypoints] if has_both else files

    def is_document(self, file: FileRef, download: Download) -> bool:
        if _SURE_NAME.fullmatch(file.name):
            return True
        start = download.start_of(file)
        if labelme.is_labelme(start):
            return False
        # A file that the user names is taken for COCO if it is nothing else, so that its fault is named.
        is_named = self.one_file and not file.name.lower().endswith(_OTHER_FORMATS) and not has_boxes(start)
        return bool(is_named or is_coco(start))

    def read(self, file: FileRef, images: ImageIndex, download: Download) -> DocumentContents:
        document = read_document(file, self.with_masks, self.with_keypoints, self.text_encoding, self.wanted)
        names = _class_names(document, file.location, is_alone=bool(self.one_file))
        numbered = all(isinstance(label, int) and abs(label) < 1 << 63 for label in names)
        stated = None if self.told.box_format else _stated_format(document, file.location)
        usual = BOX_FORMATS[stated or "xywh"]
        described = {
            _called(id): Described(
                image.name,
                image.path,
                Share(id, image, document.objects.pop(id, []), document.faults.pop(id, "")),
                cells=document.cells.get(id),
                url=document.urls.get(id, ""),
            )
            for id, image in document.images.items()
        }
        return DocumentContents(
            words=f"COCO, with {counted(len(names), 'category', 'categories')}",
            images=described,
            read=CocoObjects(names, document.is_label_studios, document.keypoint_names, document.keypoints),
            witnesses=[(_called(id), witness) for id, witness in document.sized_witnesses()],
            usual=usual.order,
            is_named=bool(stated),
            # Label Studio declares the stored size, but shows photos upright.
            implied=Told(stated if usual.angle else None, UPRIGHT if document.is_label_studios else None),
            class_ids={name: int(label) if numbered else None for label, name in names.items()},
            keypoints=document.keypoints,
            faults=[("missing_image", detail) for detail in document.without_images()],
        )


def _called(id: Id) -> str:
    return f"image {id}"


def _stated_format(document: CocoFile, path: str) -> str | None:
    """Gives the format that `bbox_mode` names. It is checked like COCO's own, since scripts leave it stale."""
    formats = {_BOX_MODES.get(mode) for mode in document.box_modes}
    if len(formats) > 1 or None in formats:
        modes = ", ".join(sorted(document.box_modes)[:5])
        raise UsageError(f"The boxes of {path} do not have one known bbox_mode, but {modes:.80}. Give --box_format.")
    return formats.pop() if formats else None


def _class_names(document: CocoFile, path: str, is_alone: bool) -> dict[Id, str]:
    """Gives unique names by id. Exports often begin with an unused category 0, which may share a class's name.

    Another category that this file does not use may be used by the next, and all must call it the same.
    """
    used = document.used if is_alone else {*document.used, *(document.categories.keys() - {0})}
    labels: dict[str, Id] = {}
    for label, name in sorted(document.categories.items(), key=lambda item: item[0] not in used):
        if label not in used and (label == 0 or name in labels):
            continue
        if name in labels:
            warn("%s has two categories called %r. Calling the second '%s (%s)'.", path, name, name, label)
            name = f"{name} ({label})"
        labels[name] = label
    return {label: name for name, label in labels.items()}
