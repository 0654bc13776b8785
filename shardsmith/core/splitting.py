"""Dividing samples among splits by fractions."""

from collections.abc import Mapping

from shardsmith.common.hashing import stable_hash


def choose_split(key: str, fractions: Mapping[str, float]) -> str:
    """Goes by the key alone, so a sample stays in its split when the seed or the other files change."""
    point = int.from_bytes(stable_hash("split", key)[:6]) / (1 << 48)
    for split, share in fractions.items():
        point -= share
        if point < 0:
            return split
    return split
