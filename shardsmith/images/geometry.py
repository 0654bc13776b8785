"""Turns, crops and resizes arrays of shape (height, width, ...)."""

import numpy as np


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


def centre_crop(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Gives the largest central part with the proportions of `shape`."""
    height, width = pixels.shape[:2]
    kept_height = max(1, min(height, round(width * shape[0] / shape[1])))
    kept_width = max(1, min(width, round(height * shape[1] / shape[0])))
    top, left = (height - kept_height) // 2, (width - kept_width) // 2
    return pixels[top : top + kept_height, left : left + kept_width]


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
