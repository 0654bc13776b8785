"""`--model` for any job: a float vector is stored in place of each image."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from shardsmith import flags
from shardsmith.common.threads import ordered_map
from shardsmith.core import encoding
from shardsmith.core.samples import NewShard, Outcome, Record, Rejection, Sample
from shardsmith.dataset.schema import Field
from shardsmith.encoders.vectors import networks
from shardsmith.errors import ShardsmithError
from shardsmith.flags import flag
from shardsmith.formats import wire
from shardsmith.images.options import ImageOptions
from shardsmith.jobs.job import Job

if TYPE_CHECKING:
    from shardsmith.encoders.vectors.models import Model
    from shardsmith.engine.cataloguing import Catalog, Census
    from shardsmith.engine.planning import ShardPlan
    from shardsmith.images.prepare import Pixels

Decoded = tuple[Sample, "Pixels"] | Rejection
Features = Callable[[Sample], dict[str, wire.Feature]]

BATCH_SIZE = 32
_BATCH_BYTES = 24 << 20  # of pixels; activations are some hundred times as large
_BATCHES_AT_ONCE = 2  # so that the device works while the next batch is gathered
_USUAL_RECORD_BYTES = 2048 * 4 + 200


def model_source(value: Any) -> str:
    return networks.find(os.fspath(value)) or flags.path(value)


@dataclass(frozen=True, kw_only=True)
class ModelJob(Job):
    """A job with `--model`. If that is set, its `encode_all` should call `encode_vectors` or `embed_all`."""

    model: str | None = flag(
        None,
        "store this model's output instead of each image: a Keras file, a SavedModel, or a name such as ResNet50",
        model_source,
        metavar="M",
    )

    @property
    def uses_tensorflow(self) -> bool:
        return bool(self.model) or super().uses_tensorflow

    def load_model(self) -> "Model":
        from shardsmith.encoders.vectors import models

        assert self.model
        return models.load(self.model, getattr(self, "size", None))

    def hidden_inputs(self, census: "Census") -> Any:
        if not self.model:
            return super().hidden_inputs(census)
        model = self.load_model()
        # Kept as a fact, so that workers can check their copy and the committer need not load one.
        census.facts["model"] = {"digest": model.digest, "length": model.length}
        return model.digest

    def part_info(self, split: str, catalog: "Catalog") -> dict[str, Any]:
        return super().part_info(split, catalog) | ({"model": catalog.facts["model"]} if self.model else {})

    def estimate_bytes(self, sample: Sample) -> int:
        return _USUAL_RECORD_BYTES if self.model else super().estimate_bytes(sample)

    def vector_field(self, key: str, catalog: "Catalog") -> Field:
        return Field(key, "float32", (catalog.facts["model"]["length"],))

    def produce(self, plan: "ShardPlan", catalog: "Catalog", threads: int) -> Iterator[NewShard | Outcome]:
        yield from super().produce(plan, catalog, threads)
        self.check_model(catalog)

    def check_model(self, catalog: "Catalog") -> None:
        """Call it before a plan ends, so that no shard is kept under the digest of another model."""
        if self.model and self.load_model().digest != catalog.facts["model"]["digest"]:
            raise ShardsmithError(f"--model {self.model} was changed during the run. Run again once it has settled.")

    def encode_vectors(
        self, samples: Iterable[Sample], threads: int, options: ImageOptions, key: str, features: Features
    ) -> Iterator[Outcome]:
        """Crops and resizes each sample's first file to the model's input, and goes on as `embed_all`."""
        from shardsmith.images.prepare import read_pixels

        if size := self.load_model().size:
            options = replace(options, size=size, max_side=None)

        def decode(sample: Sample, contents: Sequence[bytes]) -> Decoded:
            return sample, read_pixels(contents[0], options)

        return self.embed_all(encoding.map_samples(decode, samples, threads, self.max_file_bytes), key, features)

    def embed_all(self, images: Iterable[Decoded], key: str, features: Features) -> Iterator[Outcome]:
        """A record for each image, in order: its vector under `key`, beside the sample's other `features`."""
        import numpy as np

        from shardsmith.images.geometry import to_rgb

        model = self.load_model()

        def record(sample: Sample, pixels: "Pixels", vector: np.ndarray) -> Outcome:
            payload = wire.example(features(sample) | {key: wire.float_list(vector)})
            return encoding.within_limit(Record(payload, sample, pixels.repairs, image=pixels), self.max_record_bytes)

        def embed(batch: list[Decoded]) -> list[Outcome]:
            arrays = [to_rgb(array) for array in _arrays(batch)]
            vectors = iter(model.embed(np.stack(arrays)) if arrays else ())
            return [item if isinstance(item, Rejection) else record(*item, next(vectors)) for item in batch]

        for outcomes in ordered_map(embed, _batches(images), _BATCHES_AT_ONCE, _pixel_bytes, keep_busy=True):
            yield from outcomes


def _arrays(batch: Iterable[Decoded]) -> list[Any]:
    return [item[1].array for item in batch if not isinstance(item, Rejection)]


def _pixel_bytes(batch: Iterable[Decoded]) -> int:
    return sum(array.nbytes for array in _arrays(batch))


def _batches(images: Iterable[Decoded]) -> Iterator[list[Decoded]]:
    """Runs of images of one size. Rejections ride along, to keep their place."""
    batch: list[Decoded] = []
    size, room = None, 0
    for item in images:
        if not isinstance(item, Rejection):
            height, width = item[1].array.shape[:2]
            if not room or size != (height, width):
                if batch:
                    yield batch
                batch, size = [], (height, width)
                room = max(1, min(BATCH_SIZE, _BATCH_BYTES // (height * width * 3)))
            room -= 1
        batch.append(item)
    if batch:
        yield batch
