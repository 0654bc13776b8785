"""Encodes tuples of images as Examples of float planes, with one folder and one float list for each key."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardsmith import wire
from shardsmith.core.encoding import SampleEncoder
from shardsmith.core.parts import Description, Limits
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import PlaneStats
from shardsmith.errors import Unusable, blaming
from shardsmith.samples import PlaneSize, Record, Sample
from shardsmith.schema import Field, Schema

Size = tuple[int, int]


def plane_count(key: str) -> int:
    return 1 if key.startswith("depth") else 3


def schema(keys: Sequence[str], size: Size) -> Schema:
    return Schema({key: Field(key, "float32", (plane_count(key), *size)) for key in keys})


@dataclass(frozen=True)
class PlaneExamples(SampleEncoder):
    """Encodes a tuple of files. Without a PlaneSize for its annotation, they need only agree in size."""

    keys: Sequence[str]
    max_pixels: int
    limits: Limits
    bands: tuple[int, ...] | None = None

    def encode_sample(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        import numpy as np

        from shardsmith.images import likeness, planes
        from shardsmith.images.preview import preview

        size: Any = sample.annotation
        for file, data in zip(sample.files, contents, strict=True):
            with blaming(file.location):
                found = planes.read_size(data, self.max_pixels)
                if found != (size := size or found):
                    detail = "it is {}x{} (height by width), and the dataset {}x{}".format(*found, *size)
                    raise Unusable("shape_mismatch", detail)
        if (needed := self._plane_bytes(size)) > (most := self.limits.max_record_bytes):
            raise Unusable("oversized", f"its record of {needed} bytes is over --max_record_bytes {most}")

        features: dict[str, wire.Feature] = {}
        repairs, signature = [], None
        tallies: Counter[str] = Counter()
        for key, file, data in zip(self.keys, sample.files, contents, strict=True):
            with blaming(file.location):
                values, lost = planes.read_planes(data, size, plane_count(key), key, self.bands)
            repairs += [repair._replace(detail=f"{key}: {repair.detail}") for repair in lost]
            if not np.isfinite(values).all():
                tallies.update(nan_values=int(np.isnan(values).sum()), infinite_values=int(np.isinf(values).sum()))
            if not features:  # near copies are found by the first image
                signature = likeness.signature(preview(np.moveaxis(values[::-1], 0, 2)), size)
            features[key] = wire.float_list(values)
        payload = wire.example(features)
        row = {**+tallies, "sha256": hashlib.sha256(payload).hexdigest()}
        return Record(payload, sample, tuple(repairs), row, +tallies, signature)

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        sizes = run_plan.stats[PlaneStats].sizes
        return Description(schema(self.keys, sizes.get(split) or sizes.get("") or sizes["train"]))

    def estimate_bytes(self, sample: Sample) -> int:
        return self._plane_bytes(sample.annotated(PlaneSize)) + 40 * len(self.keys)

    def _plane_bytes(self, size: Size) -> int:
        return sum(4 * plane_count(key) * size[0] * size[1] for key in self.keys)
