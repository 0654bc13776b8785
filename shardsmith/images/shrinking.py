"""Shrinks pixels that are about to become a JPEG, in under half the time that OpenCV takes to average by area.

OpenCV is quick only at whole ratios. Here whole rows are averaged at a time, in 16-bit integers, and then the columns
as the rows of the transposed image. That rounds twice, which errs far less than JPEG does, and alike on every machine.

Decoding at 3/8, 5/8 and so on gains nothing, as libjpeg-turbo has SIMD code only for whole, half and quarter scale.
"""

import functools
import math

import numpy as np

from shardsmith.images import geometry, jpeg_kernel

HIGHEST_QUALITY = 95  # above it, a JPEG is exact enough for the rounding to show
_WEIGHT_BITS = 8
_SPREAD = 1.03  # a trace of blur pays for the rounding's noise, which would make the JPEG larger
_LARGEST_RATIO = 4  # beyond it, the weights are too coarse
_MOST_VALUES = 1 << 24  # the work takes six bytes for each
_LEAST_SIDE_TO_HALVE = 64


def shrink(pixels: np.ndarray, size: tuple[int, int], extent: tuple[float, float]) -> np.ndarray:
    """Resizes to `size`. `extent` is how many rows and columns the image spans: a reduced decode pads the last."""
    ratios = extent[0] / size[0], extent[1] / size[1]
    suited = 1 <= min(ratios) <= max(ratios) <= _LARGEST_RATIO and pixels.size <= _MOST_VALUES
    if not suited or all(ratio.is_integer() for ratio in ratios):
        return geometry.resize(pixels, size)
    import cv2

    for count, span in zip(size, extent, strict=True):
        pixels = cv2.transpose(_average_rows(pixels, count, span))
    return pixels.reshape(*size, -1)


def _average_rows(pixels: np.ndarray, count: int, span: float) -> np.ndarray:
    import cv2

    rows, weights = _taps(count, span)
    if kernel := jpeg_kernel.KERNEL:
        averages = kernel.average_rows(
            np.ascontiguousarray(pixels), len(pixels), rows.tobytes(), weights.tobytes(), count
        )
        return np.ndarray((count, *pixels.shape[1:]), np.uint8, averages)
    sums = np.einsum("tr,trv->rv", weights, pixels.reshape(len(pixels), -1).take(rows, 0).astype(np.uint16))
    return cv2.convertScaleAbs(sums, alpha=2**-_WEIGHT_BITS).reshape(count, *pixels.shape[1:])


@functools.lru_cache(1024)
def _taps(count: int, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Gives the old rows under each new one, and how much of it they cover. Both have the shape (taps, count)."""
    ratio = span / count
    taps, centres = math.ceil(ratio) + 1, (np.arange(count) + 0.5) * ratio
    edges = np.floor(centres + (1 - taps) / 2).astype(np.int64) + np.arange(taps + 1)[:, None]
    covered = np.clip((edges - centres) / (ratio * _SPREAD) + 0.5, 0, 1)
    covered[0], covered[-1] = 0, 1
    weights = np.diff(np.rint(covered * (1 << _WEIGHT_BITS)), axis=0)
    return edges[:-1].clip(0, math.ceil(span) - 1), weights.astype(np.uint16)


def preview(pixels: np.ndarray) -> np.ndarray:
    """Gives a smaller, grey form, which is all that a perceptual hash needs and is hashed far sooner."""
    if min(pixels.shape[:2]) < _LEAST_SIDE_TO_HALVE:
        return pixels
    import cv2

    grey = pixels if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)[..., None]
