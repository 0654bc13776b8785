"""Decides how an input's boxes are to be read, by checking a sample of them against their images."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.core.objects import (
    LARGEST_FRACTION,
    STORED,
    UPRIGHT,
    Measure,
    PackedInstance,
    Sides,
    Size,
    bad_annotation,
    sides_of,
)
from shardsmith.errors import Unusable, UsageError
from shardsmith.images.header import Header
from shardsmith.images.options import DEFAULT_MAX_PIXELS
from shardsmith.sources.boxes.box_formats import BOX_FORMATS, ORDERS, BoxFormat
from shardsmith.storage import FileRef

_IMAGES_OPENED = 24  # for each question that only their headers can answer
_LARGEST_OPENED = 64 << 20


class Told(NamedTuple):
    """Holds what the flags say about the boxes."""

    box_format: str | None = None
    drawn_on: str | None = None
    apply_exif: bool = True


class Witness(NamedTuple):
    """Holds one box as it is written, with any area, outline and image size by which its format can be checked."""

    values: Sequence[float]
    area: float | None = None
    outline: Sides | None = None  # the bounds of its polygons
    size: Size | None = None
    image: FileRef | None = None
    header: Header | None = None

    def sides(self, order: str) -> Sides:
        return ORDERS[order].sides(*self.values)


class Reading(NamedTuple):
    box_format: BoxFormat
    view: str | None = None
    is_told: bool = False

    @property
    def words(self) -> str:
        return f"boxes are {self.box_format.words}" + (f", drawn on the {self.view} image" if self.view else "")

    def measure(self, size: Size | None, instances: Sequence[PackedInstance], stretched: Sequence[Any] = ()) -> Any:
        """Gives one image's `Annotation.size`. It raises Unusable if its boxes are in another unit than the rest."""
        boxes = map(sides_of, instances)
        if self.box_format.in_fractions:
            if max(map(max, boxes), default=0) > 2 * LARGEST_FRACTION:
                raise bad_annotation("its boxes are in pixels, but the input's are read as fractions of the image")
        elif not self.is_told and _are_fractions(boxes):
            raise bad_annotation(
                "its boxes lie within the first pixel, like fractions of the image, but the input's are read as "
                "pixels; see --box_format"
            )
        return Measure(size, self.view, self.box_format.in_fractions, tuple(stretched)).pack()


def _are_fractions(boxes: Iterable[Sequence[float]]) -> bool:
    """Says whether all the numbers are small, and not all of them whole."""
    are_whole = True
    for box in boxes:
        if max(map(abs, box)) > LARGEST_FRACTION:
            return False
        are_whole = are_whole and all(value == int(value) for value in box)
    return not are_whole


def choose(
    witnesses: Sequence[Witness], usual: str, told: Told, where: str, is_named: bool = False, has_usual: bool = True
) -> Reading:
    """Takes the plain reading, or raises if two are possible.

    `usual` is the order that the input's format prescribes, and `is_named` says that it also names each number.
    Unless it `has_usual`, the format prescribes none, and the boxes alone must tell.
    """
    witnesses = [witness for witness in witnesses if any(witness.values)]
    if told.box_format:
        in_fractions = BOX_FORMATS[told.box_format].in_fractions
    else:
        small = [witness.values for witness in witnesses if max(map(abs, witness.values)) <= LARGEST_FRACTION]
        in_fractions = 2 * len(small) > len(witnesses) and _are_fractions(small)
    if in_fractions:
        witnesses = [_on_a_square(witness) for witness in witnesses if max(witness.values) <= LARGEST_FRACTION]
    else:
        witnesses = _with_headers(witnesses, usual, told.apply_exif)
    if told.box_format:
        box_format = BOX_FORMATS[told.box_format]
    else:
        box_format = _choose_order(
            witnesses, BoxFormat(usual, in_fractions), where, has_usual and (is_named or not in_fractions)
        )
        _check_unit(witnesses, box_format, where)
    if not told.drawn_on:
        _check_view(witnesses, box_format.order)
    return Reading(box_format, told.drawn_on, bool(told.box_format))


def _on_a_square(witness: Witness, side: int = 1000) -> Witness:
    """Turns fractions into pixels, for which the tolerances below are made."""
    area, outline = witness.area, witness.outline
    if area and area > 1:
        area = area / (witness.size[0] * witness.size[1]) if witness.size else None
    if outline and max(outline) > LARGEST_FRACTION:
        height, width = witness.size or (1, 1)
        outline = outline[0] / height, outline[1] / width, outline[2] / height, outline[3] / width
    outline = outline and (outline[0] * side, outline[1] * side, outline[2] * side, outline[3] * side)
    return Witness([value * side for value in witness.values], area and area * side**2, outline, (side, side))


def _check_unit(witnesses: Sequence[Witness], box_format: BoxFormat, where: str) -> None:
    """Raises if the boxes fill the first 100 pixels of far larger images and never leave them, as percent would."""
    large = [witness for witness in witnesses if witness.size and min(witness.size) >= 200]
    if box_format.in_fractions or len({witness.image for witness in large}) < 3:
        return
    are_whole = all(value == int(value) for witness in large for value in witness.values)
    if are_whole and len({tuple(witness.values) for witness in large}) < 20:
        return
    for order in dict.fromkeys([box_format.order, "xyxy", "cxcywh"]):
        _, _, bottom, right = map(max, zip(*(witness.sides(order) for witness in witnesses), strict=True))
        if min(bottom, right) > 70 and all(_fits(witness._replace(size=(100, 100)), order) for witness in witnesses):
            raise UsageError(
                f"No number exceeds 100 in the {len(witnesses)} boxes checked in {where}, though the images are far "
                f"larger. Give --box_format {order}_percent if they are in percent of the image, or --box_format "
                f"{box_format.name} for pixels."
            )


# The order of the numbers


def _choose_order(witnesses: Sequence[Witness], usual: BoxFormat, where: str, trusts_usual: bool) -> BoxFormat:
    by_outline = _borne_out(list(ORDERS), _matches_outline, [witness for witness in witnesses if witness.outline])
    by_area = _borne_out(by_outline, _matches_area, [witness for witness in witnesses if witness.area])
    sized = [witness for witness in witnesses if witness.size]
    fitting = [order for order in by_outline if sum(_fits(each, order) for each in sized) >= 0.98 * len(sized)]

    if usual.order in by_area and trusts_usual:
        outside = sum(not _is_inside(witness, usual.order) for witness in sized)
        misfits = sum(not _fits(witness, usual.order) for witness in sized)
        is_doubtful = outside >= max(3, len(sized) / 4) or misfits >= max(20, len(sized) / 20)
        problem = f"{misfits} of {len(sized)} boxes checked in {where} do not fit their images as {usual.words}"
        if is_doubtful and (rivals := [order for order in fitting if order not in (usual.order, "yxyx")]):
            raise _undecided(problem, usual, [*rivals, usual.order])
        if outside >= 3 and 2 * outside > len(sized):
            raise UsageError(
                f"{problem}. Were the images resized after they were labelled? If the boxes are right, give "
                f"--box_format {usual.name} to clip them."
            )
        return usual

    orders = [order for order in by_area if order in fitting] or by_area
    if "xyxy" in orders and "xyxy" in fitting:  # its mirror image is far rarer
        orders = [order for order in orders if order != "yxyx"]
    if len(orders) > 1:
        raise _undecided(f"The boxes of {where} can be read in more than one way", usual, orders)
    return usual._replace(order=orders[0])


def _undecided(problem: str, usual: BoxFormat, orders: Sequence[str]) -> UsageError:
    choices = (usual._replace(order=order) for order in orders)
    fixes = ", or ".join(f"--box_format {choice.name} for {choice.words}" for choice in choices)
    return UsageError(f"{problem}. Give {fixes}.")


def _borne_out(orders: list[str], matches: Callable[[Witness, str], bool], witnesses: Sequence[Witness]) -> list[str]:
    """Gives the orders of coordinates under which most boxes match, or all orders if none stands out."""
    scores = {order: sum(matches(witness, order) for witness in witnesses) for order in orders}
    return [order for order in orders if scores[order] >= 0.8 * len(witnesses)] or orders


def _matches_outline(witness: Witness, order: str) -> bool:
    assert witness.outline
    top, left, bottom, right = witness.outline
    slack = 1.5 + min(bottom - top, right - left) / 10
    return all(abs(own - other) <= slack for own, other in zip(witness.sides(order), witness.outline, strict=True))


def _matches_area(witness: Witness, order: str) -> bool:
    assert witness.area
    top, left, bottom, right = witness.sides(order)
    height, width = bottom - top, right - left
    areas = (height * width, (height + 1) * (width + 1))  # some tools count the pixels at both ends
    return min(height, width) > 0 and any(abs(area - witness.area) <= witness.area / 200 for area in areas)


def _fits(witness: Witness, order: str) -> bool:
    top, left, bottom, right = witness.sides(order)
    return top <= bottom and left <= right and _is_inside(witness, order)


def _is_inside(witness: Witness, order: str) -> bool:
    """Says whether the box is within its image, either way up if EXIF turns the photo on its side."""
    return any(_ways_inside(witness, order)[: 1 + _is_sideways(witness)])


def _ways_inside(witness: Witness, order: str) -> tuple[bool, bool]:
    """Says whether the box is roughly within its image's size, and within that size turned on its side."""
    assert witness.size
    return is_within(witness.sides(order), witness.size), is_within(witness.sides(order), witness.size[::-1])


def is_within(sides: Sides, size: Size) -> bool:
    return all(-2 - length / 50 <= side <= 2 + length * 1.02 for side, length in zip(sides, size * 2, strict=True))


# Upright, or as stored


def _is_sideways(witness: Witness) -> bool:
    return witness.header is not None and witness.header.orientation >= 5


def _check_view(witnesses: Sequence[Witness], order: str) -> None:
    """Raises if the boxes on turned photos contradict the view that their declared size implies."""
    turned = [(each, _ways_inside(each, order)) for each in witnesses if each.size and _is_sideways(each)]
    against = [witness for witness, ways in turned if ways == (False, True)]
    if len(against) > sum(ways == (True, False) for _, ways in turned):
        image, header, size = against[0].image, against[0].header, against[0].size
        assert image and header and size
        fitting, other = (
            (UPRIGHT, STORED) if (size[0] > size[1]) == (header.height > header.width) else (STORED, UPRIGHT)
        )
        raise UsageError(
            f"{image.location} is turned by its EXIF orientation. It is taken to be {size[1]}x{size[0]}, but its boxes "
            f"fit only the {fitting} image. Give --drawn_on {fitting} if they were drawn so, or --drawn_on {other}."
        )


def _with_headers(witnesses: Sequence[Witness], order: str, apply_exif: bool) -> list[Witness]:
    """Opens a few images whose size is not declared, or whose boxes would fit only on their side."""
    ways = [_ways_inside(witness, order) if witness.size else None for witness in witnesses]
    questions = (None, (False, True), (True, False)) if (False, True) in ways else (None,)
    files: dict[FileRef, None] = {}
    for question in questions:
        asked = (each.image for each, way in zip(witnesses, ways, strict=True) if way == question and each.image)
        files |= dict.fromkeys(list(dict.fromkeys(asked))[:_IMAGES_OPENED])
    headers = dict(zip(files, ordered_map(_header_of, files, 4), strict=True))

    def completed(witness: Witness) -> Witness:
        if not (header := witness.image and headers.get(witness.image)):
            return witness
        size = header.upright_size if apply_exif else (header.height, header.width)
        return witness._replace(header=header, size=witness.size or size)

    return list(map(completed, witnesses))


def _header_of(file: FileRef) -> Header | None:
    from shardsmith.images.prepare import read_header

    try:
        return read_header(storage.read(file), DEFAULT_MAX_PIXELS) if 0 < file.size <= _LARGEST_OPENED else None
    except Unusable:  # the encoder will say why
        return None
