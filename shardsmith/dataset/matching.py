"""Answers "is this the same sample?" for appends, reruns, the cleaning flags and `diff`.

Content decides. A name counts only where the content has changed or is not known. Samples are compared as columns
of hashes, so millions fit in one worker.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardsmith.common.arrays import among, find, mixed, turns
from shardsmith.common.hashing import spell
from shardsmith.common.threads import batched
from shardsmith.dataset.sample_table import Row

NOBODY = -1

# What a sample is known by before it is read. In every column 0 is unknown, and matches nothing.
NAMES = np.dtype(
    [
        ("key", "u8"),
        ("path", "u8"),
        ("name", "u8"),  # of its file
        ("size", "u8"),
        ("file", "u8"),  # its size and time; 0 for an old sample that has no record
        ("stamp", "u8"),  # the sizes and times of all its files, and its annotations
        ("touch", "u8"),  # its stamp and its files' ctimes: while this stays, nothing has changed
    ]
)
IDENTITY = np.dtype(
    [
        *NAMES.descr,
        ("input", "u8"),  # that an old sample came from
        ("split", "u8"),
        ("labels", "u8"),  # its classes and annotations
        ("digest", "u8"),  # of its source image
        ("stored", "u8"),  # of its image as it is stored
        ("picture", "u8"),  # a value that near copies share
    ]
)

# The columns that two samples must share, the surest evidence first.
_UNTOUCHED = ("path touch key split", "path touch")
_SAME_IMAGE = ("digest path key split", "digest path", "digest key split", "digest name split", "digest labels split")
_SAME_IMAGE_IN_ONE_INPUT = ("digest key", "digest name", "digest split", "digest")
_LIKELY = ("path key file", "key size")  # these count only if a digest is unknown, as in a plan
_LIKELY_IN_ONE_INPUT = ("name file",)
_SAME_PATH = ("path picture", "path key split", "path split", "path")
_SAME_KEY = ("key picture", "key split", "key")

_ROWS_AT_ONCE = 10_000
_ITEM = re.compile(r"(record|row) [0-9]+")


class Matches(NamedTuple):
    partners: np.ndarray  # for each new sample, its old one or NOBODY
    moved_inputs: frozenset[str] = frozenset()  # where the new samples' input used to be


def token(value: Any) -> int:
    """Hashes text or plain data to 64 bits."""
    return xxhash.xxh3_64_intdigest((value if type(value) is str else spell(value)).encode("utf-8", "surrogatepass"))


def short_digest(sha256: str) -> int:
    return int.from_bytes(bytes.fromhex(sha256[:16]), "little")


def is_item(name: str) -> bool:
    """Says whether a file's name is that of a record or a row inside one."""
    return _ITEM.fullmatch(name) is not None


def tokens(texts: Iterable[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass")) for text in texts], np.uint64)


def names_of(rows: Sequence[Row], dtype: np.dtype = NAMES) -> np.ndarray:
    """Makes an array that has the columns of NAMES, and zeros in any others."""
    names = np.zeros(len(rows), dtype)
    names["key"], names["path"] = tokens([row.key for row in rows]), tokens([row.path for row in rows])
    names["name"] = tokens([_name_of(row.path) for row in rows])
    names["size"] = [0 if row.size is None else row.size + 2 for row in rows]  # an unreadable file's size is -1
    names["file"] = tokens([f"{row.size} {row.version}" for row in rows])
    names["stamp"] = tokens([row.stamp for row in rows])
    names["touch"] = tokens([f"{row.stamp} {row.ctime or 0}" for row in rows])
    names["file"][[not row.has_record for row in rows]] = 0
    is_unstamped = [not row.stamp for row in rows]
    names["stamp"][is_unstamped] = names["touch"][is_unstamped] = 0
    return names


def _name_of(path: str) -> str:
    folder, _, name = path.rpartition("/")
    if " " in name and is_item(name):  # every file of records has a record 0
        return f"{folder.rpartition('/')[2]}/{name}"
    return name


def labels_token(classes: Iterable[str], annotation: str) -> int:
    return token("\0".join([annotation, *sorted(set(classes))]))


def identities(rows: Iterable[Row], input: str, split: str, class_ids: Iterable[tuple[str, int]] = ()) -> np.ndarray:
    """Makes an array of IDENTITY from rows of one input and split."""
    names = {label: name for name, label in class_ids}

    def of_batch(some: list[Row]) -> np.ndarray:
        found = names_of(some, IDENTITY)
        found["input"], found["split"] = token(input), token(split)
        found["labels"] = [labels_token((names.get(label, "") for label in row.labels), row.annotation) for row in some]
        found["digest"] = [short_digest(row.digest) for row in some]
        found["stored"] = [short_digest(row.sha256) for row in some]
        return found

    return joined(map(of_batch, batched(rows, _ROWS_AT_ONCE)))


def joined(tables: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, IDENTITY), *tables])


def match(old: np.ndarray, new: np.ndarray, own: Collection[str] | None = None, gone: Collection[str] = ()) -> Matches:
    """Pairs arrays of IDENTITY, each sample at most once, whatever their order.

    `own` are the inputs that the new samples are a later state of, or None for all. Any other may hold namesakes and
    copies of them. One that is `gone` counts as own, and as moved, if more than half of its samples are found.
    """
    _know_old_sources(old, new)
    _know_old_sources(new, old)
    pairing = _Pairing(old, new)
    is_near = _from_inputs(old, None if own is None else [*own, *gone])
    pairing.apply((*_UNTOUCHED, *_SAME_IMAGE))
    pairing.apply(_SAME_IMAGE_IN_ONE_INPUT, is_near)
    for old_rows, new_rows in ((old["digest"] == 0, True), (True, new["digest"] == 0)):
        pairing.apply(_LIKELY, old_rows, new_rows)
        pairing.apply(_LIKELY_IN_ONE_INPUT, is_near & old_rows, new_rows)
    pairing.apply(_SAME_PATH)  # only now, as renumbering gives one image's path to another
    had_records = old["file"] != 0
    moved = frozenset(input for input in gone if _most(pairing.is_taken[_from_inputs(old, [input]) & had_records]))
    pairing.apply(_SAME_KEY, _from_inputs(old, None if own is None else [*own, *moved]))
    return Matches(pairing.partners, moved)


def states(table: np.ndarray) -> np.ndarray:
    """Gives a hash that a sample and its record share until its files or annotations change."""
    return table["path"] ^ table["touch"]


def needs_reading(old: Sequence[np.ndarray], new: np.ndarray, has_no_size: np.ndarray) -> np.ndarray:
    """Says of each new sample whether only its content can tell if it is an old one. Takes arrays with NAMES."""
    new_states = np.sort(states(new))
    missing = np.concatenate([new[:0], *(each[~among(states(each), new_states) & (each["file"] != 0)] for each in old)])
    if not len(missing):
        return np.zeros(len(new), bool)
    is_alike = among(new["size"], np.sort(missing["size"])) | among(new["name"], np.sort(missing["name"]))
    return ~among(states(new), np.sort(np.concatenate(list(map(states, old))))) & (is_alike | has_no_size)


def _know_old_sources(table: np.ndarray, other: np.ndarray) -> None:
    """Fills in the source digest of old rows that lack it, from new samples that are stored as the same bytes."""
    if not len(converted := np.flatnonzero(other["stored"] != other["digest"])):
        return
    rows = np.flatnonzero((table["stored"] == table["digest"]) & ~np.isin(table["digest"], other["digest"]))
    found = find(table["stored"][rows], other["stored"][converted])
    table["digest"][rows[found >= 0]] = other["digest"][converted[found[found >= 0]]]


def _from_inputs(table: np.ndarray, inputs: Collection[str] | None) -> np.ndarray:
    if inputs is None:
        return np.ones(len(table), bool)
    return np.isin(table["input"], np.array(list(map(token, inputs)), np.uint64))


def _most(truths: np.ndarray) -> bool:
    return bool(2 * truths.sum() > len(truths))


class _Pairing:
    def __init__(self, old: np.ndarray, new: np.ndarray) -> None:
        self._old, self._new = old, new
        # Sorted, so that it is settled which of several equal samples takes which.
        self._old_left, self._new_left = (np.lexsort((each["split"], each["key"], each["path"])) for each in (old, new))
        self.partners = np.full(len(new), NOBODY)
        self.is_taken = np.zeros(len(old), bool)

    def apply(self, rules: Sequence[str], old_rows: Any = True, new_rows: Any = True) -> None:
        """Pairs the samples that are still unmatched, among those that the masks select."""
        for columns in map(str.split, rules):
            old = _known(self._old, self._old_left, old_rows, columns)
            new = _known(self._new, self._new_left, new_rows, columns)
            if not (len(old) and len(new)):
                continue
            found = find(_rule_keys(self._new, new, columns), _rule_keys(self._old, old, columns))
            self.partners[new[found >= 0]] = taken = old[found[found >= 0]]
            self.is_taken[taken] = True
            self._old_left = self._old_left[~self.is_taken[self._old_left]]
            self._new_left = self._new_left[self.partners[self._new_left] == NOBODY]


def _rule_keys(table: np.ndarray, rows: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """Hashes each row's columns with its turn among its equals, so that the first of them pairs with the first."""
    keys = np.zeros(len(rows), np.uint64)
    for column in columns:
        keys = mixed(keys + table[column][rows])
    return keys + turns(keys).view(np.uint64)


def _known(table: np.ndarray, rows: np.ndarray, mask: Any, columns: Sequence[str]) -> np.ndarray:
    rows = rows[np.broadcast_to(mask, len(table))[rows]]
    return rows[np.all([table[column][rows] != 0 for column in columns], 0)]
