"""What the names of files, folders and splits mean, in every job and tool."""

import re

META = "_meta"  # a dataset's folder for everything but its shards
SPLIT_ALIASES = {"train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "validation")

_SPLIT_ORDER = {"train": 0, "validation": 1, "test": 2}


def split_order(split: str) -> tuple[int, str]:
    """Sorts train, validation and test first."""
    return _SPLIT_ORDER.get(split, 3), split


def natural_key(name: str) -> list[str | int]:
    """Sorts 2 before 10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]{1,100})", name))]
