"""Parses the flags that say how a file's values become a picture."""

import math
import re
from contextlib import suppress
from typing import Any

from shardsmith import flags
from shardsmith.errors import UsageError
from shardsmith.images.options import KEEPS_VALUES, STRETCH, TENSOR, PixelRange


def pixel_range(value: Any) -> PixelRange:
    if str(value).strip().lower() == STRETCH:
        return STRETCH
    with suppress(ValueError):
        low, high = map(float, _items(value))
        if -math.inf < low < high < math.inf:
            return low, high
    raise ValueError(f"expected a lower and a higher value, such as 0:4095, or {STRETCH}")


def bands(value: Any) -> tuple[int, ...]:
    if not (numbers := _items(value)) or (":" in str(value) and len(numbers) != 3):  # 1:4 would look like a range
        raise ValueError("expected the bands one by one, such as 4,3,2")
    return tuple(map(flags.positive, numbers))


def check_bands(chosen: tuple[int, ...] | None, encoding: str | None) -> None:
    if chosen and len(chosen) not in (1, 3) and encoding != TENSOR:
        given = ",".join(map(str, chosen))
        raise UsageError(f"--bands {given}: expected one band or three, such as 4,3,2. {KEEPS_VALUES} takes any.")


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else re.split("[:,]", str(value))
