"""Tells a cut-out, whose colours survive without its alpha, from a drawing that does not."""

import numpy as np

_LEVELS = {"white": 255, "black": 0}
_LIGHT = 192  # from this grey level on, ink shows better on black
_LEAST_CLEAR_SHARE = 0.2  # with less, alpha only rounds a corner or trims an edge
_FAINT = 24

# The picture is lost if this share of what is drawn lies within this many levels of the colour behind it.
_LOST = ((0.4, 4), (0.9, _FAINT))


def in_eight_bits(alpha: np.ndarray) -> np.ndarray:
    if alpha.dtype.kind == "f":
        return np.rint(np.nan_to_num(alpha).clip(0, 1) * 255).astype(np.uint8)
    return (alpha >> 8 * (alpha.itemsize - 1)).astype(np.uint8, copy=False)


def background_needed(pixels: np.ndarray, alpha: np.ndarray) -> str | None:
    """Names the background to lay the pixels on, or gives None if they show the picture as they are."""
    import cv2

    least, most = int(alpha.min()), int(alpha.max())
    if most - least <= _FAINT:
        return None
    clear = alpha <= least + _FAINT
    behind = np.rint(cv2.mean(pixels, clear.view(np.uint8))[: pixels.shape[2]])

    def is_near(levels: int) -> np.ndarray:
        return cv2.inRange(pixels, behind - levels, behind + levels)

    def share_drawn(where: np.ndarray) -> float:
        return (cv2.mean(alpha, where)[0] - least) * cv2.countNonZero(where) / drawn

    drawn = (cv2.mean(alpha)[0] - least) * alpha.size
    if np.count_nonzero(clear) < _LEAST_CLEAR_SHARE * clear.size:
        lost = bool(is_near(_FAINT).all())
    else:
        lost = any(share_drawn(is_near(levels)) >= share for share, levels in _LOST)
    return None if not lost else "black" if behind.mean() >= _LIGHT else "white"


def lay_on(background: str, pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    weight = alpha[..., None].astype(np.uint16)
    return ((pixels * weight + _LEVELS[background] * (255 - weight) + 127) // 255).astype(np.uint8)
