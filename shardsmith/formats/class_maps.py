"""Reads class maps, which list the distinct label vectors in the order of their one-hot positions."""

import io
import json
import os
import pickle
import pickletools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from shardsmith import storage
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats import limits

ClassMap = list[tuple[int, ...]]
ClassMapSource = str | os.PathLike[str] | Iterable[Sequence[int]]


def class_name(label: Iterable[int]) -> str:
    return ",".join(map(str, label))


def label_of(name: str) -> tuple[int, ...]:
    return tuple(map(int, name.split(",")))


def resolve(source: ClassMapSource) -> ClassMap:
    """Takes the vectors themselves, or the path of a JSON list or a pickled one."""
    name, rows = "class_map", source
    if isinstance(source, str | os.PathLike):
        name = storage.normalize(source)
        rows = _read(name)
    try:
        if isinstance(rows, set | frozenset | dict):
            raise TypeError
        vectors = [tuple(map(_whole, row if isinstance(row, Iterable) else [row])) for row in rows]  # type: ignore[union-attr]
    except (TypeError, ValueError, OverflowError):
        vectors = []
    if len(set(map(len, vectors))) != 1 or not vectors[0]:
        raise UsageError(f"{name} must be a list of label vectors of one length, such as [(0, 0), (0, 1)].")
    seen = set()
    for vector in vectors:
        if vector in seen:
            raise UsageError(f"{name} has the label {vector} twice. Keep one.")
        seen.add(vector)
    return vectors


def _whole(value: Any) -> int:
    if int(value) != value or abs(int(value)) >= 1 << 63:
        raise ValueError(value)
    return int(value)


def _read(path: str) -> Any:
    file = storage.stat(path)
    data = limits.CLASS_LIST.read(file) if file else storage.read_bytes(path)
    try:
        rows = json.loads(data) if path.lower().endswith(".json") else _unpickled(data)
        limits.check_nesting(rows, most_items=limits.MOST_CELLS_A_CHARACTER * len(data))
    except Exception as error:  # a damaged pickle raises nearly any kind
        cause = limits.TOO_DEEP if isinstance(error, RecursionError) else str(error)[:200]
        raise ShardsmithError(
            f"{path} is not a plain list of label vectors ({cause}). Give the class map as a list or a .json file."
        ) from None
    return rows


def _unpickled(data: bytes) -> Any:
    """Checks the lengths and places first, since the unpickler takes as much memory as they claim."""
    if any(code.name.endswith("PUT") and place > len(data) for code, place, _ in pickletools.genops(data)):  # type: ignore[operator]
        raise pickle.UnpicklingError("it is damaged")
    return _PlainUnpickler(io.BytesIO(data)).load()


class _IntegerType:
    """Stands in for a pickled NumPy dtype."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch("[biu][1248]", code):
            raise pickle.UnpicklingError(f"it holds numbers of type {code}")
        self.signed = code[0] == "i"
        self.big_endian = False

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.big_endian = state[1] == ">"


class _PlainUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names. NumPy's integers, common in such maps, are rebuilt here."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return lambda *arguments: _IntegerType(*arguments)
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return lambda kind, data: int.from_bytes(data, "big" if kind.big_endian else "little", signed=kind.signed)
        if (module, name) == ("_codecs", "encode"):  # how protocols before 3 spell bytes
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
