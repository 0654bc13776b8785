"""Divides samples among splits by fractions."""

from collections.abc import Mapping
from typing import Any

from shardsmith.common.hashing import stable_hash


def point_of(key: str) -> int:
    """Gives the 64 bits that choose a name's split."""
    return int.from_bytes(stable_hash("split", key)[:8])


def share_below(points: Any) -> Any:
    """Turns a point, or an array of them, into a number from 0 to 1."""
    return (points >> 16) / (1 << 48)


def choose_split(key: str, fractions: Mapping[str, float]) -> str:
    """Gives a split from the key alone, so a sample stays in it when the seed or the other files change."""
    point = share_below(point_of(key))
    for split, share in fractions.items():
        point -= share
        if point < 0:
            return split
    return split
