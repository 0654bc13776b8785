"""Records how many harmful copies a dataset holds."""

from typing import NamedTuple


class Copies(NamedTuple):
    """Counts the groups of copies of one image, in the whole dataset. A group may be of both kinds."""

    leaks: int  # they cross splits
    conflicts: int  # their labels differ
