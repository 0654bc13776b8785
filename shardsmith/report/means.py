"""Estimates the channel means of photos to two decimals, for little more than a small sample costs.

The table of samples has every image's grey level, which explains most of how their means differ. What is left is
measured on further records, decoded at an eighth of their size, until the estimate is close enough.
"""

from dataclasses import replace

import numpy as np

from shardsmith.dataset.manifest import Draft, Part
from shardsmith.images import likeness
from shardsmith.readers import numpy_records
from shardsmith.readers.shaping import Shaping
from shardsmith.report import sampling
from shardsmith.report.contents import Contents
from shardsmith.report.measuring import Statistics

_MARGIN = 0.005  # two standard errors
_ROUNDING = 0.001  # what a reduced decode may be off by
_LEAST_ROWS = 24  # that can show their own spread
_MOST_ROWS = 4096
_BYTES, _SHARE_OF_BYTES = 128 << 20, 0.04  # it reads the greater, which keeps it a small part of a conversion
_SIZE = (16, 16)


def refined(draft: Draft, contents: Contents, part: Part, rough: Statistics, seen: dict[int, np.ndarray]) -> Statistics:
    """Takes each sampled row's channel means, of a part whose records hold one 8-bit picture."""
    if len(seen) < _LEAST_ROWS or len(seen) == part.records or part.is_in_time_order:  # frames are no fair sample
        return rough
    mean, margin = _estimate(contents, part, seen)
    if margin > _MARGIN and part.compression == "none":  # other shards cannot seek
        size = sampling.record_bytes(draft, part)
        affordable = max(_BYTES * part.records / len(contents.paths) / size, _SHARE_OF_BYTES * part.records)
        variance = (margin / _MARGIN) ** 2 / (1 / len(seen) - 1 / part.records)  # in squared margins
        needed = 1.2 / (1 / variance + 1 / part.records)
        rows = sampling.sample_rows(contents, part, int(min(needed, affordable, _MOST_ROWS)))
        schema = replace(part.schema, fields={rough.field: part.schema.fields[rough.field]})
        decode = numpy_records.decoder(schema, Shaping(size=_SIZE))

        def measure(_: int, payload: bytes) -> np.ndarray | None:
            try:
                return decode(payload)[rough.field].mean((0, 1)) / 255
            except ValueError:
                return None

        more = sampling.map_records(measure, draft, contents, set(rows) - seen.keys())
        seen = seen | {row: each for row, each in more.items() if each is not None}
        mean, margin = _estimate(contents, part, seen)
    return rough._replace(
        mean=np.resize(mean, len(rough.mean)).tolist(), mean_records=len(seen), margin=max(margin, _ROUNDING)
    )


def _estimate(contents: Contents, part: Part, seen: dict[int, np.ndarray]) -> tuple[np.ndarray, float]:
    """Gives the means of all the part's pixels, by a regression on the grey level, and the widest margin."""
    own, rows = slice(contents.rows(part).start, contents.rows(part).stop), sorted(seen)
    means = np.array(np.broadcast_arrays(*(seen[row] for row in rows)))
    levels = contents.tones[:, likeness.LEVEL] / 255
    pixels = contents.sizes.prod(1, np.float64).clip(1)
    weights = pixels[rows] / pixels[rows].sum()
    centre, sampled = weights @ levels[rows], weights @ means
    apart = levels[rows] - centre
    slope = (weights * apart) @ (means - sampled) / max(weights @ apart**2, 1e-4)
    errors = weights[:, None] * (means - sampled - apart[:, None] * slope)
    variance = np.square(errors).sum(0).max() * (1 - len(rows) / part.records)
    return sampled + slope * (np.average(levels[own], weights=pixels[own]) - centre), float(2 * np.sqrt(variance))
