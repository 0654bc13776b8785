"""Finds poor images by their sizes and their signatures' mean and contrast. docs/reasons.md has the thresholds.

An image must be poor in itself and also beside the others, as a dataset may well be all small, dark or faint.
"""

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
        if len(rows := np.flatnonzero(has_image & np.isin(contents.part_numbers, numbers))):
            flags = {flag.path: flag for flag in _judge(contents, rows)} | flags
    return sorted(flags.values(), key=lambda flag: (REASONS.index(flag.reason), flag.path))


def _judge(contents: Contents, rows: np.ndarray) -> Iterator[FlaggedImage]:
    sizes = contents.source_sizes[rows]
    longer, ratios = sizes.max(1), sizes.max(1) / sizes.min(1)
    means, steps = (contents.tones[rows, column] for column in (likeness.LEVEL, likeness.CONTRAST))
    contrasts = _LEVELS_PER_CONTRAST * 2 ** (steps / 16)
    is_decoded = np.array([part.settings.get("check") != "header" for part in contents.parts])[contents.part_numbers]
    is_measured = is_decoded[rows] & (contents.sizes[rows].min(1) >= _LEAST_HASHED_SIDE)
    has_hash = (means > 0) | (steps > 0)

    def is_unusual(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Judges by the upper quartile, which stays sound while most of the images are poor."""
        return among & (values * _TIMES_THE_USUAL < (np.percentile(values[among], 75) if among.any() else 0))

    is_faint = is_unusual(contrasts, has_hash)
    holds = [
        (longer < _TINY_SIDE) & is_unusual(longer, longer > 0),
        (ratios > _ODD_RATIO) & (ratios > _TIMES_THE_USUAL * np.median(ratios)),
        is_measured & (contrasts < _BLANK_CONTRAST),
        (means < _DARK_MEAN) & (contrasts < _DARK_CONTRAST) & (is_faint | is_unusual(means.astype(int), has_hash)),
        (contrasts < _FAINT_CONTRAST) & is_faint,
    ]
    for at in np.flatnonzero(np.any(holds, 0)).tolist():
        reason = next(reason for reason, mask in zip(REASONS, holds, strict=True) if mask[at])
        detail = _DETAILS[reason].format(
            height=sizes[at, 0], width=sizes[at, 1], mean=means[at], contrast=contrasts[at]
        )
        yield FlaggedImage(row := int(rows[at]), contents.paths[row], reason, detail)


def to_json_lines(flags: Sequence[FlaggedImage], contents: Contents) -> bytes:
    return json_lines.serialize(
        {"path": path, "reason": reason, "detail": detail, "split": contents.part(row).split}
        for row, path, reason, detail in flags
    )
