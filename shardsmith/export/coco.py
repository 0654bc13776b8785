"""Writes a folder of images and a file of annotations for each split, as pycocotools reads them."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from shardsmith.export import target
from shardsmith.export.items import ExportedFields, Item
from shardsmith.export.target import File, Note, Split, Target
from shardsmith.readers.numpy_records import decode_image
from shardsmith.schema import OF_OBJECTS


class CocoTarget(Target):
    name = "coco"

    def cannot_hold(self, contents: ExportedFields) -> list[str]:
        return target.beyond_detection(contents, tuple(OF_OBJECTS))

    def ids(self) -> dict[int, int]:
        return {label: label for label in self.classes}

    def write(self, split: Split, items: Iterable[Item], share: str, notes: list[Note]) -> Iterator[File]:
        for item in items:
            yield f"{split.name}/{item.name}", item.image
            image = dict(zip(("height", "width"), item.size, strict=True), file_name=item.name)
            note = {"id": item.source_id, "image": image, "objects": list(map(json.dumps, _annotations(item)))}
            notes.append(note | target.table_row(item.name, item.columns) | target.noted_keypoints(item))

    def describe(self, notes: Sequence[tuple[Split, Sequence[Note]]]) -> Iterator[File]:
        points = target.keypoint_names(note for _, own in notes for note in own)
        categories = [
            {"id": label, "name": name} | ({"keypoints": points[label], "skeleton": []} if label in points else {})
            for label, name in self.classes.items()
        ]
        for split, own in notes:
            yield from target.table(split.name, own)
            ids, numbers = _image_ids(own), itertools.count(1)
            images = [{"id": number, **note["image"]} for number, note in zip(ids, own, strict=True)]
            annotations = ",\n".join(  # they stay text, which takes a tenth of the memory
                f'{{"id": {next(numbers)}, "image_id": {number}, {rest[1:]}'
                for number, note in zip(ids, own, strict=True)
                for rest in note["objects"]
            )
            head = json.dumps({"info": {}, "licenses": [], "categories": categories, "images": images})
            yield (
                f"annotations/instances_{split.name}.json",
                f'{head[:-1]}, "annotations": [{annotations}]}}\n'.encode(),
            )


def _image_ids(notes: Sequence[Note]) -> Sequence[int]:
    """Keeps the ids that the images had, if each had a number of its own."""
    ids = [int(note["id"]) for note in notes if note["id"].isdecimal() and len(note["id"]) < 19]
    return ids if len(set(ids)) == len(notes) else range(1, len(notes) + 1)


def _annotations(item: Item) -> Iterator[dict[str, Any]]:
    if not (objects := item.objects):
        return
    poses = item.keypoints(in_pixels=True) if "keypoints" in objects else None
    for row, box in enumerate(item.pixel_boxes()):
        annotation = {
            "category_id": int(objects["labels"][row]),
            "bbox": box,
            "area": float(str(objects["areas"][row])) if "areas" in objects else round(box[2] * box[3], 4),
            "iscrowd": int(objects["is_crowd"][row]) if "is_crowd" in objects else 0,
        }
        annotation |= {name: int(objects[name][row]) for name in ("difficult", "truncated") if name in objects}
        if "masks" in objects:
            runs = coco_masks.encode(np.asfortranarray(decode_image(objects["masks"][row], 1)[..., 0]))
            annotation["segmentation"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        if poses:
            annotation |= {"keypoints": poses[row], "num_keypoints": sum(map(bool, poses[row][2::3]))}
        yield annotation
