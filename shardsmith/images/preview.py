"""Makes a small 8-bit picture of values of any type and any number of bands, to look at and to recognise them by."""

import numpy as np

_SIDE = 256  # is the least that thinning leaves
_MEASURED = 32  # rows and columns, likewise
_TAIL = 100  # one value in so many is clipped at each end


def is_picture(values: np.ndarray) -> bool:
    """Says whether the values can be shown as they are."""
    return values.dtype == np.uint8 and values.shape[2] in (1, 3)


def preview(values: np.ndarray, side: int = _SIDE) -> np.ndarray:
    """Shows the first three bands, or the first if there are fewer, each stretched over its own range."""
    if is_picture(values):
        return values
    shown = _thinned(values, side)[..., : 3 if values.shape[2] >= 3 else 1]
    if values.dtype == np.uint8:
        return np.ascontiguousarray(shown)
    with np.errstate(all="ignore"):
        return np.dstack([_stretched(shown[..., band].astype(np.float64)) for band in range(shown.shape[2])])


def _thinned(values: np.ndarray, side: int) -> np.ndarray:
    step = max(1, min(values.shape[:2]) // side)
    return values[::step, ::step]


def _stretched(band: np.ndarray) -> np.ndarray:
    low, high = _usual_range(_thinned(band, _MEASURED))
    if not low < high:  # a few specks on a plain ground
        low, high = _extremes(band)
    band -= low
    band *= 255 / (high - low or 1)
    return np.fmin(np.fmax(band, 0, band), 255, band).astype(np.uint8)  # these two take NaN for 0


def _usual_range(band: np.ndarray) -> tuple[float, float]:
    """Leaves out the least and the greatest value, however common, as that is how "no data" is marked."""
    low, high = _extremes(band)
    inner = np.sort(band[(band > low) & (band < high)])
    tail = len(inner) // _TAIL
    return (inner[tail], inner[-1 - tail]) if len(inner) else (low, high)


def _extremes(band: np.ndarray) -> tuple[float, float]:
    known = band[np.isfinite(band)]
    return (known.min(), known.max()) if known.size else (0, 0)
