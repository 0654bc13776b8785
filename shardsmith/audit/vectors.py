"""Keeps each picture's vector in `_meta/vectors/`, so that no audit embeds it again.

A folder holds one model's. Each file is written in one step and named by its digest, so runs may die or overlap.
"""

import io
from collections.abc import Iterable, Iterator

import numpy as np

from shardsmith import storage
from shardsmith.common.hashing import digest
from shardsmith.common.names import META
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest
from shardsmith.errors import NotFoundError

VECTORS = f"{META}/vectors"
_REVISION = 1  # of how pictures are cut, resized and measured


def folder_of(dataset: str, model_digest: str, size: tuple[int, int]) -> str:
    return storage.join(dataset, VECTORS, digest(_REVISION, model_digest, size))


def new_table(count: int, length: int) -> np.ndarray:
    """Gives rows for pictures. `key` is a digest of the stored image and the box, and `source` of the input's file."""
    return np.zeros(count, [("key", "<u8"), ("source", "<u8"), ("blur", "<f4"), ("vector", "<f2", (length,))])


def write(folder: str, table: np.ndarray) -> None:
    if len(table):
        np.save(file := io.BytesIO(), table)
        storage.write_bytes(storage.join(folder, f"{manifest.digest_of(file.getvalue())}.npy"), file.getvalue())


def _read(file: storage.FileRef) -> np.ndarray | None:
    """Gives None for a file that is unfinished, damaged or gone."""
    try:
        data = storage.read_bytes(file.path)
    except NotFoundError:
        return None
    return np.load(io.BytesIO(data)) if file.name == f"{manifest.digest_of(data)}.npy" else None


def read_all(folder: str) -> Iterator[np.ndarray]:
    tables = ordered_map(_read, storage.list_folder(folder)[0], storage.threads_for(folder), lambda file: file.size)
    return (table for table in tables if table is not None)


def keep_only(dataset: str, sources: Iterable[int]) -> None:
    """Erases every model's vectors but those of these source images."""
    known = set(sources)
    for file in list(storage.walk(storage.join(dataset, VECTORS))):
        if (table := _read(file)) is not None:
            if all(is_kept := [source in known for source in table["source"].tolist()]):
                continue
            write(storage.parent(file.path), table[is_kept])
        storage.delete(file.path)
