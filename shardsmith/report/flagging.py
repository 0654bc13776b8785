"""Finds poor images by their sizes and their signatures' mean and contrast. docs/reasons.md has the thresholds.

An image must be poor in itself and also beside the others, as a dataset may well be all small, dark or faint.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.formats import json_lines
from shardsmith.images import likeness
from shardsmith.report.contents import Contents

_DETAILS = {  # by reason; an image gets the first that holds
    "tiny": "{width}x{height} pixels",
    "odd_shape": "{width}x{height} pixels",
    "blank": "one tone, but for noise or a fine pattern",
    "very_dark": "a mean grey level of {mean} of 255",
    "washed_out": "a contrast of {contrast:.1f} grey levels",
}
REASONS = tuple(_DETAILS)

_TINY_SIDE = 48
_ODD_RATIO = 4
_BLANK_CONTRAST = 1  # an image that is too plain to have a hash comes out below it
_DARK_MEAN, _DARK_CONTRAST = 32, 16  # bright things on black are not dark
_FAINT_CONTRAST = 12
_TIMES_THE_USUAL = 3
_LEAST_HASHED_SIDE = 8
_LEVELS_PER_CONTRAST = 0.6  # brings the hash's contrast near to a photo's standard deviation
_CONTRASTS = (_LEVELS_PER_CONTRAST * 2 ** (np.arange(256) / 16)).astype(np.float32)  # by a signature's byte


class FlaggedImage(NamedTuple):
    row: int
    path: str
    reason: str
    detail: str


def find_flags(contents: Contents) -> list[FlaggedImage]:
    """Gives a FlaggedImage for each poor image, by reason and then by path."""
    alike = defaultdict(list)  # a job may write the same images at several sizes, each as a part of every split
    for number, part in enumerate(contents.parts):
        alike[part.name.replace(part.split, "")].append(number)
    has_image = (contents.sizes[:, 0] > 0) & (contents.digests > 0)
    flags: dict[str, FlaggedImage] = {}
    for numbers in alike.values():
        is_own = np.isin(np.arange(len(contents.parts)), numbers)[contents.part_numbers] & has_image
        if is_own.any():
            flags = {flag.path: flag for flag in _judge(contents, is_own)} | flags
    return sorted(flags.values(), key=lambda flag: (REASONS.index(flag.reason), flag.path))


def _judge(contents: Contents, is_own: np.ndarray) -> Iterator[FlaggedImage]:
    heights, widths = contents.source_sizes.T
    longer = np.maximum(heights, widths)
    ratios = np.divide(longer, np.minimum(heights, widths).clip(1), dtype=np.float32)
    means, steps = contents.tones[:, likeness.LEVEL], contents.tones[:, likeness.CONTRAST]
    contrasts = _CONTRASTS[steps]
    is_decoded = np.array([part.settings.get("check") != "header" for part in contents.parts])[contents.part_numbers]
    is_measured = is_decoded & (np.minimum(*contents.sizes.T) >= _LEAST_HASHED_SIDE)
    has_hash = is_own & ((means > 0) | (steps > 0))

    def is_unusual(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Judges by the upper quartile, which stays sound while most of the images are poor."""
        usual = np.percentile(values[among], 75, overwrite_input=True) if among.any() else 0
        return among & (values < usual / _TIMES_THE_USUAL)

    is_faint = is_unusual(contrasts, has_hash)
    holds = [
        (longer < _TINY_SIDE) & is_unusual(longer, is_own),
        (ratios > _ODD_RATIO) & (ratios > _TIMES_THE_USUAL * np.median(ratios[is_own], overwrite_input=True)),
        is_measured & (contrasts < _BLANK_CONTRAST),
        (means < _DARK_MEAN) & (contrasts < _DARK_CONTRAST) & (is_faint | is_unusual(means, has_hash)),
        (contrasts < _FAINT_CONTRAST) & is_faint,
    ]
    for at in np.flatnonzero(functools.reduce(np.logical_or, holds) & is_own).tolist():
        reason = next(reason for reason, mask in zip(REASONS, holds, strict=True) if mask[at])
        detail = _DETAILS[reason].format(height=heights[at], width=widths[at], mean=means[at], contrast=contrasts[at])
        yield FlaggedImage(at, contents.paths[at], reason, detail)


def to_json_lines(flags: Sequence[FlaggedImage], contents: Contents) -> bytes:
    return json_lines.serialize(
        {"path": path, "reason": reason, "detail": detail, "split": contents.part(row).split}
        for row, path, reason, detail in flags
    )
