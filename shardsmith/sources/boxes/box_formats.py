"""Defines the ways in which a box is written as numbers, which are the values of `--box_format`."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardsmith.core.objects import Sides, bad_annotation


class BoxOrder(NamedTuple):
    words: str
    sides: Callable[[float, float, float, float], Sides]


ORDERS = {
    "xywh": BoxOrder("x, y, width and height", lambda x, y, w, h: (y, x, y + h, x + w)),
    "xyxy": BoxOrder("the corners xmin, ymin, xmax and ymax", lambda x1, y1, x2, y2: (y1, x1, y2, x2)),
    "yxyx": BoxOrder("the corners ymin, xmin, ymax and xmax", lambda y1, x1, y2, x2: (y1, x1, y2, x2)),
    "cxcywh": BoxOrder("the centre, width and height", lambda x, y, w, h: (y - h / 2, x - w / 2, y + h / 2, x + w / 2)),
}
_RADIANS_IN = {"degrees": math.pi / 180, "radians": 1.0}


class BoxFormat(NamedTuple):
    order: str
    in_fractions: bool = False
    angle: str = ""  # the unit of a fifth number, by which the box is turned about its centre
    in_percent: bool = False  # the fractions are written as hundredths

    @property
    def name(self) -> str:
        unit = "_percent" if self.in_percent else ("n" if self.in_fractions else "")
        return self.order + unit + (self.angle and f"_{self.angle}")

    @property
    def words(self) -> str:
        unit = f"{'percent' if self.in_percent else 'fractions'} of the image" if self.in_fractions else "pixels"
        return f"{ORDERS[self.order].words} in {unit}{self.angle and f', and an angle in {self.angle}'}"

    def sides(self, values: Sequence[float], degrees: float = 0.0) -> Sides:
        """Gives the upright box round the one that `values` describe, after it is turned by `degrees`."""
        radians = math.radians(degrees)
        if len(values) == 5:
            *values, angle = values
            radians += angle * _RADIANS_IN[self.angle]
        sides = ORDERS[self.order].sides(*([value / 100 for value in values] if self.in_percent else values))
        if radians and self.in_fractions:
            raise bad_annotation("its box is rotated, which needs pixels and not fractions of the image")
        return _round_turned(sides, radians) if radians else sides


BOX_FORMATS = {
    box_format.name: box_format
    for box_format in (
        *(BoxFormat(order, in_fractions) for in_fractions in (False, True) for order in ORDERS),
        *(BoxFormat(order, in_fractions=True, in_percent=True) for order in ORDERS),
        *(BoxFormat(order, angle=unit) for order in ("xywh", "cxcywh") for unit in _RADIANS_IN),
    )
}


def _round_turned(sides: Sides, radians: float) -> Sides:
    """Gives the upright box round a turned one, which is the same for either direction of the angle."""
    top, left, bottom, right = sides
    height, width = abs(bottom - top), abs(right - left)
    cosine, sine = abs(math.cos(radians)), abs(math.sin(radians))
    centre = (left + right) / 2, (top + bottom) / 2
    return ORDERS["cxcywh"].sides(*centre, width * cosine + height * sine, width * sine + height * cosine)
