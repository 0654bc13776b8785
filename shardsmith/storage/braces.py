"""Expands brace patterns, such as `train-{000..123}.tar` and `{train,val}`, which usually name WebDataset's shards."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from shardsmith.errors import UsageError

_BRACES = re.compile(r"\{([0-9]{1,18}\.\.[0-9]{1,18}|[^{},]*,[^{}]*)\}")
_MOST_NAMES = 1_000_000


def start_of(pattern: str) -> int | None:
    """Gives the place of the first braces, or None if there are none."""
    return found.start() if (found := _BRACES.search(pattern)) else None


def expand(pattern: str) -> Iterator[str]:
    """Yields the names that a shell would make of the pattern."""
    parts = _BRACES.split(pattern)
    choices = [_choices(part) if place % 2 else [part] for place, part in enumerate(parts)]
    if math.prod(map(len, choices)) > _MOST_NAMES:
        raise UsageError(f"{pattern} stands for more than {_MOST_NAMES:,} names. Give a folder or a glob.")
    widths = [_width(part) if place % 2 else 0 for place, part in enumerate(parts)]
    for chosen in itertools.product(*choices):
        yield "".join(str(part).zfill(width) for part, width in zip(chosen, widths, strict=True))


def _choices(inside: str) -> Sequence[str | int]:
    if "," in inside:
        return inside.split(",")
    first, last = sorted(map(int, inside.split("..")))
    return range(first, last + 1)


def _width(inside: str) -> int:
    """A leading zero at either end of a range pads every number."""
    ends = inside.split("..")
    is_padded = "," not in inside and any(len(end) > 1 and end.startswith("0") for end in ends)
    return max(map(len, ends)) if is_padded else 0
