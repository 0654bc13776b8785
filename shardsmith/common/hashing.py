"""Computes the hashes that datasets depend on. A change to any of them reorders or rebuilds every user's dataset."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from shardsmith.common.threads import batched

HASH_BYTES = 12

_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
_NESTED = frozenset({tuple, list})
_PLAIN = _ATOMS | _NESTED


def stable_hash(salt: str, key: str) -> bytes:
    """Gives the hash of a key that decides the order of records and the division into splits."""
    return hashlib.blake2b(f"{salt}\0{key}".encode("utf-8", "surrogateescape"), digest_size=HASH_BYTES).digest()


def digest(*values: Any) -> str:
    return hashlib.sha256(spell(values).encode()).hexdigest()[:32]


def spell(value: Any) -> str:
    """Writes data as a Python literal, in which no class and no field is named, so either can be renamed.

    A value with a `spelling` gives its own text.
    """
    kind = type(value)
    if kind in _ATOMS or ((kind is tuple or kind is list) and _ATOMS.issuperset(map(type, value))):
        return ascii(value)
    if hasattr(value, "spelling"):
        return value.spelling
    if isinstance(value, tuple):
        return f"({_spell_items(value)}{',' if len(value) == 1 else ''})"
    if isinstance(value, list):
        return f"[{_spell_items(value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spell(key)}: {spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(spell, value))) + "}"
    if dataclasses.is_dataclass(value):
        return spell(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))
    # NumPy prints only the ends of a long array. Anything else has no better name than its own.
    return spell(value.tolist()) if hasattr(value, "tolist") else ascii(value)


def spell_each(values: Iterable[Any]) -> Iterator[str]:
    """Does as `spell` for each, but sooner: of plain tuples, lists and atoms, Python's own spelling is the same."""
    for some in batched(values, 256):
        level = some
        while level and _PLAIN.issuperset(kinds := list(map(type, level))):
            level = list(itertools.chain.from_iterable(itertools.compress(level, map(_NESTED.__contains__, kinds))))
        yield from map(spell if level else ascii, some)


def unnamed(value: Any) -> Any:
    """Gives a plain tuple for a named one, which is spelt the same and suits `spell_each`."""
    return tuple(value) if isinstance(value, tuple) and not hasattr(value, "spelling") else value


def _spell_items(items: Iterable[Any]) -> str:
    return ", ".join([ascii(item) if type(item) in _ATOMS else spell(item) for item in items])
