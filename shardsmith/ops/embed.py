"""Stores a network's output in place of each image, for `--model`."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from shardsmith.common.threads import ordered_map
from shardsmith.core.parts import Fitting
from shardsmith.errors import ShardsmithError
from shardsmith.features import Example, resize
from shardsmith.images.geometry import to_rgb
from shardsmith.ops import BatchOp, models
from shardsmith.ops.model_files import Model
from shardsmith.schema import Features, FeatureType, Field

T = TypeVar("T")
BATCH_SIZE = 32
_BATCH_BYTES = 24 << 20  # of pixels; activations are some hundred times as large
_BATCHES_AT_ONCE = 2  # so that the device works while the next batch is gathered
VECTOR_RECORD_BYTES = 2048 * 4 + 200


@dataclass(frozen=True)
class Embed(BatchOp):
    """Gives an example a `vector`, which layouts store in place of its `image`."""

    source: str  # a network's name, or a path
    size: tuple[int, int] | None = None
    digest: str = ""  # once fitted. Workers check their copy by it
    length: int = 0  # of a vector, once fitted, so that the committer need not load the model

    def load(self) -> Model:
        model = models.load(self.source, self.size)
        if self.digest not in ("", model.digest):
            raise ShardsmithError(f"--model {self.source} was changed during the run. Run again once it has settled.")
        return model

    @functools.cached_property
    def input_size(self) -> tuple[int, int] | None:
        return self.load().size

    def fit(self, fitting: Fitting | None = None) -> "Embed":
        model = self.load()
        return replace(self, digest=model.digest, length=model.length)

    def fingerprint(self, before: object) -> object:
        return self.digest if before is None else (before, self.digest)

    @property
    def info(self) -> dict[str, Any]:
        return {"model": {"digest": self.digest, "length": self.length}}

    def features(self, given: Features) -> Features:
        return {**given, "image": Field("", "float32", (self.length,), type=FeatureType.TENSOR)}

    def apply(self, example: Example) -> list[Example]:
        if "vector" in example:
            raise ValueError("the key 'vector' cannot be a further feature's name. Choose another")
        if self.input_size and example["image"].options.size != self.input_size:
            example = resize(example, size=self.input_size)
        example["image"].decode()  # here, where there are threads
        return [example]

    def finish(self, examples: Iterable[tuple[T, Example | None]]) -> Iterator[tuple[T, Example | None]]:
        model = self.load()

        def embed(batch: list[tuple[T, Example | None]]) -> list[tuple[T, Example | None]]:
            arrays = list(map(to_rgb, _arrays(batch)))
            vectors = iter(model.embed(np.stack(arrays)) if arrays else ())
            return [(tag, example and example | {"vector": next(vectors)}) for tag, example in batch]

        for batch in ordered_map(embed, _batches(examples), _BATCHES_AT_ONCE, _pixel_bytes, keep_busy=True):
            yield from batch


def _arrays(batch: Iterable[tuple[Any, Example | None]]) -> list[np.ndarray]:
    return [example["image"].pixels for _, example in batch if example]


def _pixel_bytes(batch: Iterable[tuple[Any, Example | None]]) -> int:
    return sum(array.nbytes for array in _arrays(batch))


def _batches(examples: Iterable[tuple[T, Example | None]]) -> Iterator[list[tuple[T, Example | None]]]:
    """Gives runs of images of one size."""
    batch: list[tuple[T, Example | None]] = []
    size, room = None, 0
    for tag, example in examples:
        if example:
            height, width = example["image"].size
            if not room or size != (height, width):
                if batch:
                    yield batch
                batch, size = [], (height, width)
                room = max(1, min(BATCH_SIZE, _BATCH_BYTES // (height * width * 3)))
            room -= 1
        batch.append((tag, example))
    if batch:
        yield batch
