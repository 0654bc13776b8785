"""Says what the names of files, folders and splits mean, in every job and tool."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

META = "_meta"  # a dataset's folder for everything but its shards

# Every split that a name can announce, with its spellings. The last four keep their own names, because datasets
# disagree on what they are for and some have them beside all three of the others.
_SPELLINGS = {
    "train": "train training",
    "validation": "validation val valid validate validating",
    "test": "test testing",
    "trainval": "trainval",
    "dev": "dev",
    "eval": "eval",
    "holdout": "holdout",
}
_SPLIT_BY_WORD = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
USUAL_SPLITS = ("train", "validation", "test")

# The only spellings that are replaced in a name that the user chooses, as with `--split`. Any other stays as typed,
# since shards are named after it and `--splits` deals in the order of the names. To read an input, use `split_named`.
SPLIT_ALIASES = {word: _SPLIT_BY_WORD[word] for word in ("train", "test", "val", "valid", "validation")}

_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[^\W\d_][^\W\dA-Z_]*|\d+")  # also divides camelCase, and letters from digits
_FILLERS = ("set", "data", "dataset", "split", "images", "image", "imgs", "img", "files", "folder", "dir")
_GLUED = re.compile(f"({'|'.join(_SPLIT_BY_WORD)})({'|'.join(_FILLERS)})")


def split_named(name: str) -> str | None:
    """Gives the split that a folder, a list or a cell is called, in any spelling: `Training`, `val`, `dev`."""
    return _SPLIT_BY_WORD.get(name.lower())


def same_split(first: str, second: str) -> bool:
    return (split_named(first) or first) == (split_named(second) or second)


def split_in_name(name: str) -> str | None:
    """Gives the one split that a file's or folder's name speaks of: `val.csv`, `seg_test`, `train2017`.

    A name that speaks of two, such as `trainval` or `train_test_split`, gives None.
    """
    split, _ = _take_apart(name.rstrip("/").rpartition("/")[2])
    return None if split == "trainval" else split


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Gives the split of each of these sibling folders that is named as one.

    Further words must say nothing (`training_set`), or be shared with another split (`seg_train` and `seg_test`,
    `train2017` and `val2017`). So `bullet_train` and `test_tube` are not splits.
    """
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        split, rest = _take_apart(name)
        if split and not name.startswith("."):
            alike[rest][name] = split
    chosen = (found for rest, found in alike.items() if not rest or len(set(found.values())) > 1)
    return dict(sorted(item for found in chosen for item in found.items()))


def _take_apart(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Gives the only split among a name's words, if there is just one, and the other words that say something."""
    words = [word.lower() for word in _WORD.findall(name)]
    words = [glued[1] if (glued := _GLUED.fullmatch(word)) else word for word in words]
    splits = {_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD}
    rest = tuple(word for word in words if word not in _SPLIT_BY_WORD and word not in _FILLERS)
    if splits == {"train", "validation"}:
        return "trainval", rest
    return (splits.pop() if len(splits) == 1 else None), rest


def split_order(split: str) -> tuple[int, str]:
    """Gives a sort key that puts train, validation and test first."""
    return USUAL_SPLITS.index(split) if split in USUAL_SPLITS else len(USUAL_SPLITS), split


def natural_key(name: str) -> list[str | int]:
    """Gives a sort key that puts 2 before 10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]{1,100})", name))]


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Lists the first few names for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
