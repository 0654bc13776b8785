"""Turns, crops and resizes arrays of shape (height, width, ...)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """Says where a part of an image lies, in pixels. It may overhang the bottom and the right."""

    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def cut(self, values: np.ndarray, fill: int = 0) -> np.ndarray:
        """Gives this part of an array, with `fill` wherever it overhangs."""
        part = values[self.top : self.top + self.height, self.left : self.left + self.width]
        margins = [(0, self.height - part.shape[0]), (0, self.width - part.shape[1])]
        if part.shape[:2] == self.size:
            return part
        return np.pad(part, margins + [(0, 0)] * (part.ndim - 2), constant_values=fill)


def orient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Gives a view of stored pixels the way up that their EXIF orientation says."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def fit_within(size: tuple[int, int], max_side: int) -> tuple[int, int]:
    """Gives the size with the same shape whose longer side is at most `max_side`. It never enlarges."""
    scale = min(1.0, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def centre(size: tuple[int, int], shape: tuple[int, int]) -> Window:
    """Gives the largest central part with the proportions of `shape`."""
    height, width = size
    kept_height = max(1, min(height, round(width * shape[0] / shape[1])))
    kept_width = max(1, min(width, round(height * shape[1] / shape[0])))
    return Window((height - kept_height) // 2, (width - kept_width) // 2, kept_height, kept_width)


def centre_crop(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return centre(pixels.shape[:2], shape).cut(pixels)


def within(pixels: np.ndarray, box: Sequence[float]) -> np.ndarray:
    """Cuts out a box of top, left, bottom and right in 0..1, or at least one pixel."""
    height, width = pixels.shape[:2]
    top, left = min(round(box[0] * height), height - 1), min(round(box[1] * width), width - 1)
    return pixels[top : max(top + 1, round(box[2] * height)), left : max(left + 1, round(box[3] * width))]


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes by area when shrinking, which does not alias, and bilinearly when enlarging."""
    if pixels.shape[:2] == size:
        return pixels
    import cv2

    shrinking = size[0] <= pixels.shape[0] and size[1] <= pixels.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR_EXACT
    return cv2.resize(pixels, size[::-1], interpolation=method).reshape(*size, *pixels.shape[2:])


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels


def resize_nearest(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Takes the value under each new pixel's centre, so that no new value appears. Any type will do."""
    if values.shape[:2] == size:
        return values
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(values.shape, size, strict=False))
    return values[rows][:, columns]
