"""Defines a loaded model, and what loading one needs in any framework."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from shardsmith import storage
from shardsmith.errors import ShardsmithError
from shardsmith.storage import FileRef

Size = tuple[int, int]
ModelFiles = tuple[tuple[str, FileRef], ...]  # each with its name inside the model's folder, or "" for a Keras file


@dataclass(frozen=True)
class Model:
    digest: str
    size: Size | None  # that images must have; None if any will do
    length: int  # of a vector
    embed: Callable[[np.ndarray], np.ndarray]  # from uint8 RGB [N, H, W, 3] to float32 [N, length]


@contextmanager
def local_copy(source: str, files: ModelFiles) -> Iterator[tuple[str, str]]:
    """Gives the files' digest and a copy to load, so that the digest is of the very bytes that were loaded."""
    hasher = hashlib.sha256()
    with tempfile.TemporaryDirectory(prefix="shardsmith-model-") as folder:
        for name, file in files:
            if ".." in name.split("/"):
                raise ShardsmithError(f"{file.path} is not inside --model {source}. Remove it.")
            copy = storage.join(folder, name or file.name)
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            data = storage.read(file)
            hasher.update((f"{name!a} {len(data)}\n" if name else "").encode())
            hasher.update(data)
            with open(copy, "wb") as stream:
                stream.write(data)
        yield hasher.hexdigest(), folder if name else copy


@contextmanager
def blaming_model(what: str, fix: str) -> Iterator[None]:
    """Turns any exception into one short message. The frameworks raise every kind, with pages of text."""
    try:
        yield
    except (ShardsmithError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise ShardsmithError(f"{what} ({cause}). {fix}") from None
