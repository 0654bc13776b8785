"""Draws thumbnails for the page, and makes arrays visible."""

import base64
import colorsys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from shardsmith.images import geometry, jpeg

_IGNORED = 255


class PictureLimits(NamedTuple):
    side: int
    quality: int
    bytes: int
    boxes: int
    points: int
    images: int  # of one record


THUMBNAIL = PictureLimits(side=224, quality=75, bytes=24_000, boxes=40, points=150, images=6)  # bounds the page's size


class DrawnBox(NamedTuple):
    top: float  # in percent
    left: float
    height: float
    width: float
    name: str
    colour: str


class Point(NamedTuple):
    top: float  # in percent
    left: float
    is_hidden: bool


class Drawn(NamedTuple):
    uri: str
    height: int
    width: int
    caption: str = ""
    boxes: tuple[DrawnBox, ...] = ()
    points: tuple[Point, ...] = ()


def draw(
    pixels: np.ndarray, caption: str = "", mask: np.ndarray | None = None, most: PictureLimits = THUMBNAIL
) -> Drawn:
    """Draws uint8 of shape (height, width, 1 or 3). `mask` holds a class for each pixel; 0 is left clear."""
    size = geometry.fit_within((pixels.shape[0], pixels.shape[1]), most.side)
    step = max(1, max(pixels.shape[:2]) // (2 * most.side))
    small = geometry.to_rgb(pixels[::step, ::step])
    if small.shape[:2] != size:
        small = np.asarray(Image.fromarray(small).resize(size[::-1], Image.Resampling.BILINEAR))
    if mask is not None:
        small = _overlay(small, mask)
    while len(encoded := jpeg.encode(small, most.quality)) > most.bytes:  # noise or a fine pattern
        small = np.asarray(Image.fromarray(small).resize([max(1, side * 3 // 4) for side in small.shape[1::-1]]))
    return Drawn("data:image/jpeg;base64," + base64.b64encode(encoded).decode(), *size, caption)


def with_boxes(
    picture: Drawn, corners: np.ndarray, labels: Iterable[int], names: Iterable[str], most: PictureLimits = THUMBNAIL
) -> Drawn:
    """Adds boxes, which the page draws over the picture so that their names stay text."""
    percents = (100 * np.nan_to_num(corners[: most.boxes]).clip(0, 1)).tolist()
    boxes = (
        DrawnBox(top, left, bottom - top, right - left, name, css_colour(label))
        for (top, left, bottom, right), label, name in zip(percents, labels, names, strict=False)
    )
    return picture._replace(boxes=tuple(boxes))


def with_points(picture: Drawn, places: np.ndarray, visibility: np.ndarray, most: PictureLimits = THUMBNAIL) -> Drawn:
    """Takes keypoints as y and x in 0..1, and COCO's visibility: 0 is not labelled, 1 hidden and 2 visible."""
    percents = (100 * np.nan_to_num(places[visibility > 0][: most.points]).clip(0, 1)).tolist()
    hidden = (visibility[visibility > 0] == 1).tolist()
    return picture._replace(points=tuple(Point(y, x, each) for (y, x), each in zip(percents, hidden, strict=False)))


def tone_map(values: np.ndarray) -> np.ndarray:
    """Turns floats into uint8, by gamma for values in 0..1 and by compression for others.

    NaN and infinity are magenta.
    """
    finite = np.isfinite(values)
    known = values[finite][:: max(1, values.size // 20_000)].astype(np.float64)
    low, high = np.percentile(known, (0.5, 99.5)).tolist() if known.size else (0.0, 1.0)
    low = min(low, 0.0)
    scaled = np.maximum(np.where(finite, values, low).astype(np.float64) - low, 0)
    if (white := high - low) > 1:  # Reinhard's curve, with the median at mid-grey
        middle = max(float(np.median(known)) - low, white / 1000)
        scaled = scaled / (scaled + middle) * (white + middle) / white
    else:
        scaled **= 1 / 2.2
    pixels = geometry.to_rgb(np.rint(255 * scaled.clip(0, 1)).astype(np.uint8))
    pixels[~finite.all(2)] = (255, 0, 255)
    return pixels


def css_colour(label: int, in_mask: bool = False) -> str:
    return "#{:02x}{:02x}{:02x}".format(*(_mask_colour if in_mask else _colour)(label))


def _mask_colour(label: int) -> tuple[int, ...]:
    return (255, 255, 255) if label == _IGNORED else _colour(label)


def _colour(label: int) -> tuple[int, ...]:
    """Gives a class's colour. Steps of the golden ratio keep neighbouring ids far apart in hue."""
    return tuple(
        round(255 * value) for value in colorsys.hsv_to_rgb(label * 0.618034 % 1, (0.9, 0.4, 0.65)[label % 3], 1)
    )


def _overlay(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    rows, columns = (
        (2 * np.arange(shown) + 1) * length // (2 * shown)
        for shown, length in zip(pixels.shape[:2], mask.shape[:2], strict=True)
    )
    small = mask[rows][:, columns].reshape(pixels.shape[:2])
    labels, positions = np.unique(small, return_inverse=True)
    palette = np.array([_mask_colour(label) for label in labels.tolist()])
    blended = (0.4 * pixels + 0.6 * palette[positions.reshape(small.shape)]).astype(np.uint8)
    return np.where(small[:, :, None] == 0, pixels, blended)
