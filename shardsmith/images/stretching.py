"""Stretches an image to the size that a trainer asks for, without OpenCV, which the light reader lacks.

The filter is the antialiased bilinear one of TensorFlow, Pillow and torchvision. Pillow applies it here, unless the
kernel can, which takes a fraction of the time and differs by a level or two.
"""

import functools
import math

import numpy as np

from shardsmith.images import jpeg_kernel

_WEIGHT_SUM = 256
_LARGEST_RATIO = 4  # beyond it, the kernel's weights are too coarse


def stretch(pixels: np.ndarray, size: tuple[int, int], extent: tuple[float, float] | None = None) -> np.ndarray:
    """Gives writable pixels of the shape (*size, bands) and of the same type.

    `extent` is how many rows and columns the image spans, if a reduced decode has padded the last.
    """
    extent = extent or (pixels.shape[0], pixels.shape[1])
    if extent == size:
        return pixels
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    ratios = [span / count for span, count in zip(extent, size, strict=True)]
    if is_rgb and jpeg_kernel.KERNEL and all(1 / _LARGEST_RATIO <= ratio <= _LARGEST_RATIO for ratio in ratios):
        return _with_kernel(pixels, size, extent)
    if is_rgb:
        return _with_pillow(pixels, size, extent)
    bands = [_with_pillow(pixels[..., band].astype(np.float32), size, extent) for band in range(pixels.shape[2])]
    stretched = np.stack(bands, axis=2)
    return (stretched if pixels.dtype.kind == "f" else np.rint(stretched)).astype(pixels.dtype)


def reduction_for(stored: tuple[int, int], size: tuple[int, int]) -> int:
    """Gives the largest of libjpeg's quick reductions that leaves no fewer pixels than `size` on either side."""
    return next((by for by in (8, 4, 2) if stored[0] >= by * size[0] and stored[1] >= by * size[1]), 1)


def _with_pillow(pixels: np.ndarray, size: tuple[int, int], extent: tuple[float, float]) -> np.ndarray:
    from PIL import Image

    return np.array(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR, (0, 0, *extent[::-1])))


def _with_kernel(pixels: np.ndarray, size: tuple[int, int], extent: tuple[float, float]) -> np.ndarray:
    """Blends whole rows, which vectorises, and then the columns as the rows of the transposed image."""
    kernel = jpeg_kernel.KERNEL
    assert kernel
    values = np.ascontiguousarray(pixels).data
    for old, count, span in zip(pixels.shape, size, extent, strict=False):
        values = kernel.transpose_rgb(kernel.average_rows(values, old, *_taps(count, span), count), count)
    return np.ndarray((*size, 3), np.uint8, values)


@functools.lru_cache(4096)
def _taps(count: int, span: float) -> tuple[bytes, bytes]:
    """Gives the old rows under each new one and their weights, as arrays of the shape (taps, count)."""
    ratio = span / count
    radius, centres = max(1, ratio), (np.arange(count) + 0.5) * ratio
    rows = np.floor(centres - radius + 0.5).astype(np.int64) + np.arange(math.ceil(2 * radius))[:, None]
    inside = rows.clip(0, math.ceil(span) - 1)
    running = np.cumsum(np.maximum(0, 1 - abs(rows + 0.5 - centres) / radius) * (rows == inside), axis=0)
    weights = np.diff(np.rint(running / running[-1] * _WEIGHT_SUM), axis=0, prepend=0)  # so that they add up exactly
    return inside.tobytes(), weights.astype(np.uint16).tobytes()
