"""Holds the rules for splits that sources share with `selection.dividing`, which makes the splits of `--splits`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from shardsmith.common.alerts import warn
from shardsmith.common.hashing import stable_hash
from shardsmith.common.names import same_split, split_named, split_order, splits_among
from shardsmith.common.text import counted
from shardsmith.errors import UsageError

K = TypeVar("K")

_LONGEST_NAME = 100  # of a split, which starts the names of its files
BY_NAME = "name"  # as `--split_by`: no image is looked at


def point_of(key: str) -> int:
    """Gives the 64 bits that choose a name's split."""
    return int.from_bytes(stable_hash("split", key)[:8])


def share_below(points: Any) -> Any:
    """Turns a point, or an array of them, into a number from 0 to 1."""
    return (points >> 16) / (1 << 48)


def in_turn(count: int, fractions: Mapping[str, float]) -> Iterator[str]:
    """Gives the split of each of `count` things in a row, train first. Each split gets one if there are enough."""
    splits = sorted(fractions, key=split_order)
    least = int(count >= len(splits))
    start, share = 0, 0.0
    for later, split in zip(range(len(splits) - 1, -1, -1), splits, strict=True):
        share += fractions[split]
        end = min(max(round(count * share), start + least), count - later * least) if later else count
        yield from [split] * (end - start)
        start = end


def is_training(split: str) -> bool:
    return split_named(split) in ("train", "trainval")


def is_held_out(split: str) -> bool:
    return bool(split_named(split)) and not is_training(split)


def keep_held_out(splits: Mapping[K, Sequence[str]]) -> dict[K, list[str]]:
    """Takes the splits whose lists name each image, and takes out of train those that are also held out.

    Where a split's list only repeats train's, as in a trial's, nothing is held out, and that split is not written.
    """
    members: dict[str, set[K]] = defaultdict(set)
    for name, own in splits.items():
        for split in own:
            members[split].add(name)
    trained = {name for split, names in members.items() if split_named(split) == "train" for name in names}
    repeats = sorted(split for split, names in members.items() if is_held_out(split) and names == trained)
    for split in repeats:
        warn("%s names the very images of train, so it holds nothing out, and is not written.", split)
    held_out = {name for split in members.keys() - repeats if is_held_out(split) for name in members[split]}
    if both := trained & held_out:
        message = "Leaving out of train %s that a held-out split has too, such as %s."
        warn(message, counted(len(both), "image"), min(map(str, both)))
    return {
        name: [split for split in own if split not in repeats and not (name in both and split_named(split) == "train")]
        for name, own in splits.items()
    }


def check_wanted(wanted: str | None, splits: Iterable[str]) -> None:
    """Raises unless `--split` names one of the input's splits."""
    named = sorted(set(splits), key=split_order)
    if wanted and not any(same_split(wanted, split) for split in named):
        raise UsageError(f"The input has nothing for --split {wanted}, only for {', '.join(named)}.")


def split_called(name: str) -> str:
    """Gives the split for a name that a dataset has chosen. One that we do not know keeps its words."""
    words = re.findall("[a-z0-9]+", name.lower())
    plain = splits_among([name]).get(name) or "_".join(words)
    digest = stable_hash("split", name.encode(errors="backslashreplace").decode()).hex()[:8]
    return plain if 0 < len(plain) <= _LONGEST_NAME else f"{plain[:_LONGEST_NAME] or 'split'}_{digest}"
