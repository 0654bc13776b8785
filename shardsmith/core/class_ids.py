"""Defines what a source can say of its classes' ids."""

import re
import unicodedata
from collections.abc import Iterable

from shardsmith.core.samples import Fact

CLASSES_ARE_IDS = Fact("classes_are_ids", True)
"""A class that is a number has that number for its id."""

LOOKALIKES_TOLD = Fact("lookalikes_told", True)
"""The source has warned of classes that look alike, and could say on which lines they are."""


def lookalikes(names: Iterable[str]) -> tuple[str, str] | None:
    """Gives the first two names that differ only as a slip in typing would. In an alphabet, `a` is not `A`."""
    seen: dict[str, str] = {}
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).split())
        plain = re.sub(r"(?<=\d)\.0+$|(?<=\w\w)[.,:;]$", "", plain.casefold() if len(plain) > 1 else plain)
        if (other := seen.setdefault(plain, name)) != name:
            return other, name
    return None
