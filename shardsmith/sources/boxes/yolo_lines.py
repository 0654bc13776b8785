"""Reads the lines of one YOLO label file. Each is a box, a polygon, or a box with keypoints."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardsmith.common.alerts import warn
from shardsmith.core import keypoints
from shardsmith.core.objects import LARGEST_FRACTION, bad_annotation, numbers
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import limits, tables, text_files
from shardsmith.formats.yolo_config import Config
from shardsmith.sources.boxes import shapes
from shardsmith.sources.boxes.annotated import Labelled
from shardsmith.sources.boxes.reading import Reading
from shardsmith.sources.boxes.shapes import Shape
from shardsmith.storage import FileRef

LINE = re.compile(r"^[ \t]*\d+(\.0+(e\+00)?)?,?([ \t]+[-+.\d][-+.,\deE]*){4,}[ \t]*(\r|$)", re.MULTILINE)
_NOT_PLAIN = re.compile(rb"[^ -~\t\r\n]")


class YoloLine(NamedTuple):
    number: int
    label: float
    values: list[float]


def has_boxes(start: str) -> bool:
    """Says whether a text starts with a class and fractions. Lists of images by number have boxes in pixels too."""
    return bool((line := LINE.match(start)) and re.search(r"\s0?[.,]\d*[1-9]|e-", line[0]))


def read_lines(file: FileRef, encoding: str | None) -> Iterator[YoloLine]:
    data = limits.IMAGE_BOXES.read_or_reject(file)
    try:
        lines = (
            tables.read_lines("this file", data, encoding)
            if _NOT_PLAIN.search(data)
            else enumerate(data.decode().splitlines(), 1)
        )
    except ShardsmithError as error:
        raise text_files.as_unusable(error, "bad_annotation") from None
    for number, text in lines:
        words = text.replace(", ", " ").replace(",", ".").split()  # some tools write their country's decimal comma
        if words and not words[0].startswith("#"):
            try:
                label, *values = numbers(words, ["a value"] * len(words))
            except Unusable as fault:
                raise bad_annotation(f"line {number}: {fault.detail}") from None
            yield YoloLine(number, label, values)


class YoloReader(NamedTuple):
    config: Config
    read_as: Reading
    with_masks: bool
    with_keypoints: bool
    encoding: str | None

    def annotate(self, file: FileRef | None, key: str) -> Labelled:
        found, seen = [], set()
        names = self._names_for(file) if file else {}
        for line in read_lines(file, self.encoding) if file else ():
            if (written := (line.label, *line.values)) in seen:
                warn("A label file repeats a line. As in YOLO's trainers, it gives one object.")
                continue
            seen.add(written)
            try:
                found.append(self._shape(line, names))
            except Unusable as fault:
                raise bad_annotation(f"line {line.number}: {fault.detail}") from None
        return shapes.annotate(found, key, None, self.read_as, self.with_masks)

    def _names_for(self, file: FileRef) -> Mapping[int, str]:
        above = [folder for folder in self.config.names_by_folder if file.location.startswith(folder)]
        return self.config.names_by_folder[max(above)] if above else self.config.names

    def _shape(self, line: YoloLine, names: Mapping[int, str]) -> Shape:
        id, name, values = f"on line {line.number}", self._class_of(line.label, names), line.values
        count, each = self.config.keypoint_shape or (0, 0)
        if len(values) == 5 and self.config.splits and not count and values[4] >= 0 and values[4].is_integer():
            values = values[:4]  # CVAT ends a box with its track's id
        if len(values) in (4, 4 + count * each):
            points = self._keypoints(line, count, each) if self.with_keypoints else None
            return Shape(id, name, self.read_as.box_format.sides(values[:4]), keypoints=points)
        if count:
            raise bad_annotation(
                f"it has {len(values)} numbers after its class, and a box with {count} keypoints has {4 + count * each}"
            )
        if len(values) < 6 or len(values) % 2:
            raise bad_annotation(f"it has {len(values)} numbers after its class, which is neither a box nor a polygon")
        return Shape(id, name, shapes.bounds(values), [values])

    def _class_of(self, label: float, names: Mapping[int, str]) -> str:
        if label in names:
            return names[int(label)]
        if not 0 <= label < 1e9 or label % 1:
            raise bad_annotation(f"its class is {label:g}, and not a whole number from 0")
        if names:
            raise bad_annotation(f"class {label:.0f} has no name; the classes are {min(names)} to {max(names)}")
        return str(int(label))

    def _keypoints(self, line: YoloLine, count: int, each: int) -> keypoints.Packed:
        values = line.values[4:]
        if each == 3:
            points = keypoints.in_threes(values)
        else:  # without a visibility, a point is left out by being negative or at the origin
            pairs = zip(values[::2], values[1::2], strict=True)
            points = [(x, y, keypoints.VISIBLE if min(x, y) >= 0 < max(x, y) else 0) for x, y in pairs]
        return keypoints.pack(self.config.keypoint_names.get(int(line.label), ())[:count], points, count)


def keypoint_shape(lines: Sequence[Sequence[float]], has_yaml: bool, where: str) -> tuple[int, int] | None:
    """Tells poses from polygons where no `kpt_shape` does. A pose taken for a polygon would give a wrong box."""
    long = [values for values in lines if len(values) > 5]
    if not long:
        return None
    length = max(set(lengths := list(map(len, long))), key=lengths.count)
    alike = [values for values in long if len(values) == length]
    if len(alike) < 0.9 * len(long):
        return None
    if length % 3 == 1 and all(set(values[6::3]) <= {0, 1, 2} for values in alike):
        return (length - 4) // 3, 3
    if not has_yaml and length % 2 == 0 and sum(map(_could_be_a_pose, alike)) >= 0.9 * len(alike):
        raise UsageError(
            f"The lines in {where} may be polygons, or boxes with {(length - 4) // 2} keypoints. Add a data.yaml with "
            f"the names of the classes, and for keypoints with kpt_shape: [{(length - 4) // 2}, 2]."
        )
    return None


def _could_be_a_pose(values: Sequence[float]) -> bool:
    """Says whether the first four numbers are a box in the image, with most of the other points in or near it."""
    x, y, width, height = values[:4]
    points = [point for point in zip(values[4::2], values[5::2], strict=True) if max(point) > 0]
    near = sum(abs(across - x) <= 0.6 * width and abs(down - y) <= 0.6 * height for across, down in points)
    is_inside = max(values) > LARGEST_FRACTION or (
        width / 2 <= min(x, 1 - x) + 0.01 and height / 2 <= min(y, 1 - y) + 0.01
    )
    return is_inside and near >= 0.7 * len(points)
