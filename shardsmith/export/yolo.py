"""Writes images, label files and a data.yaml, as Ultralytics reads them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import yaml

from shardsmith.export import target
from shardsmith.export.items import ExportedFields, Item
from shardsmith.export.target import File, Note, Split, Target


class YoloTarget(Target):
    name = "yolo"
    lacks_flags = ("is_crowd", "difficult", "truncated")

    def cannot_hold(self, contents: ExportedFields) -> list[str]:
        # Its polygons have no holes and one piece, so they are not the masks.
        held = ("boxes", "labels", "areas", "keypoints", "keypoint_visibility", *self.lacks_flags)
        return target.beyond_detection(contents, held)

    def write(self, split: Split, items: Iterable[Item], share: str, notes: list[Note]) -> Iterator[File]:
        ids = self.ids()
        for item in items:
            yield f"images/{_folder(split)}/{item.name}", item.image
            yield f"labels/{_folder(split)}/{item.stem}.txt", "".join(_lines(item, ids)).encode()
            notes.append(target.table_row(item.name, item.columns) | target.noted_keypoints(item))

    def describe(self, notes: Sequence[tuple[Split, Sequence[Note]]]) -> Iterator[File]:
        ids = self.ids()
        config: dict[str, Any] = {_folder(split): f"images/{_folder(split)}" for split, _ in notes}
        config["names"] = list(self.classes.values())
        for split, own in notes:
            yield from target.table(f"images/{_folder(split)}", own)
            if "keypoints" in split.contents.objects:
                config["kpt_shape"] = [split.contents.schema.fields["keypoints"].shape[1], 3]
        if names := target.keypoint_names(note for _, own in notes for note in own):
            config["kpt_names"] = {ids[label]: points for label, points in sorted(names.items())}
        yield "data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


def _folder(split: Split) -> str:
    return "val" if split.name == "validation" else split.name


def _lines(item: Item, ids: dict[int, int]) -> Iterator[str]:
    if not item.objects:
        return
    top, left, bottom, right = item.objects["boxes"].astype(float).T
    rows = np.stack([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], 1).tolist()
    poses = item.keypoints(in_pixels=False) if "keypoints" in item.objects else [[]] * len(rows)
    for label, box, pose in zip(item.objects["labels"].tolist(), rows, poses, strict=True):
        numbers = (np.format_float_positional(number, 8, trim="-") for number in (*box, *pose))
        yield f"{ids[label]} {' '.join(numbers)}\n"
