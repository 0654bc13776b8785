"""Measures the mean and standard deviation of pixels, over a sample of the records."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardsmith.dataset.manifest import Part
from shardsmith.report.gallery import holds_tensors, is_planes

_MEASURED_PIXELS = 16_000  # of each image
_NO_DATA = 3.4e38  # GIS tools mark it with the least float


class Moments(NamedTuple):
    weight: int
    mean: np.ndarray
    square: np.ndarray


class Statistics(NamedTuple):
    field: str
    channels: str
    records: int
    mean: list[float]
    deviation: list[float]
    mean_records: int = 0  # if the mean has a sample of its own
    margin: float = 0  # of that mean: two standard errors


def moments_of(values: np.ndarray) -> Moments:
    channels = values.shape[-1]
    count = values.size // channels
    step = math.isqrt(count // _MEASURED_PIXELS) | 1  # odd, so as not to keep step with JPEG's blocks
    with np.errstate(invalid="ignore"):  # EXR files hold signalling NaNs
        taken = np.moveaxis(values[..., ::step, ::step, :], -1, 0).astype(np.float64, order="C").reshape(channels, -1)
    if values.dtype.kind == "f":
        taken = taken[:, (abs(taken) < _NO_DATA).all(0)]
    scale = max(1, taken.shape[1]) * (255 if values.dtype == np.uint8 else 1)
    squares = np.einsum("ij,ij->i", taken, taken) * max(1, taken.shape[1]) / scale**2
    return Moments(count if taken.size else 0, taken.sum(1) / scale, squares)


def statistics_of(part: Part, records: list[dict[str, Moments]]) -> Iterator[Statistics]:
    for name in list(dict.fromkeys(name for record in records for name in record))[:12]:
        moments = [record[name] for record in records if name in record and record[name].weight]
        if moments:
            weights = [each.weight for each in moments]
            mean = np.average(np.broadcast_arrays(*(each.mean for each in moments)), 0, weights)
            square = np.average(np.broadcast_arrays(*(each.square for each in moments)), 0, weights)
            colours = (
                "B, G, R" if is_planes(part.schema.fields[name]) else "3 bands" if holds_tensors(part) else "R, G, B"
            )
            channels = {1: "one", 3: colours}.get(len(mean), f"{len(mean)} bands")
            yield Statistics(name, channels, len(moments), mean.tolist(), np.sqrt((square - mean**2).clip(0)).tolist())
