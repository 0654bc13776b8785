"""What ImageNet's file names say."""

import re

from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.storage import archives

TRAIN, VALIDATION = "train", "validation"
SYNSET = re.compile(r"n[0-9]{8}")
_VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_([0-9]{1,8})(?:_n[0-9]{8})?", re.IGNORECASE)
_EXTENSION = re.compile(r"\.[A-Za-z]{3,4}$")


def is_synset(text: str) -> bool:
    return bool(SYNSET.fullmatch(text))


def validation_id(number: int) -> str:
    return f"ILSVRC2012_val_{number:08d}"


def validation_number(name: str) -> int | None:
    found = _VALIDATION_IMAGE.fullmatch(_stem(name))
    return int(found[1]) if found else None


def image_id(name: str) -> str:
    """What an image, its XML file and its row in a table have in common."""
    number = validation_number(name)
    return _stem(name) if number is None else validation_id(number)


def synset_in_name(name: str) -> str | None:
    """Training images are called <synset>_<number>."""
    synset, underscore, _ = _stem(name).partition("_")
    return synset if underscore and is_synset(synset) else None


def words(name: str) -> list[str]:
    return re.split(r"[-_. ]+", archives.stem(name).lower())


def split_in_name(name: str) -> str:
    """The split that a folder or an archive is named after, or ""."""
    splits = {SPLIT_ALIASES.get(word) for word in words(name)} & {TRAIN, VALIDATION}
    return "" if len(splits) != 1 else TRAIN if TRAIN in splits else VALIDATION


def _stem(name: str) -> str:
    return _EXTENSION.sub("", name.replace("\\", "/").rpartition("/")[2])
