"""Encodes samples as typed examples: a loader makes them, ops change them, and a layout stores them."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from shardsmith.core.encoding import SampleEncoder
from shardsmith.core.parts import Description, Examined, Fitting, ShardPlan, Work, file_bytes
from shardsmith.core.plain_images import PlainImages
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import ListingStats
from shardsmith.encoders import tensors
from shardsmith.encoders.columns import Columns
from shardsmith.encoders.example_records import RecordMaker
from shardsmith.encoders.loaders import Loader
from shardsmith.images.options import TENSOR
from shardsmith.images.tensors import read_header
from shardsmith.layouts.layout import Layout
from shardsmith.ops import BatchOp, Op
from shardsmith.ops.embed import VECTOR_RECORD_BYTES, Embed
from shardsmith.ops.resize import Resize
from shardsmith.ops.tile import Tile
from shardsmith.samples import Outcome, Record, Sample
from shardsmith.schema import Features

_Op = TypeVar("_Op", bound=Op)


@dataclass(frozen=True)
class ExampleEncoder(SampleEncoder):
    loader: Loader
    ops: Sequence[Op]
    layout: Layout
    columns: Columns | None = None
    tensor_growth: float = 1  # once fitted

    def fit(self, fitting: Fitting) -> "ExampleEncoder":
        fitted = replace(self, ops=[op.fit(fitting) for op in self.ops])
        if (options := self.loader.options).encoding == TENSOR:
            kind, growth = tensors.settle(fitting, options, self._op(Tile))
            fitted = replace(
                fitted, loader=replace(self.loader, options=replace(options, kind=kind)), tensor_growth=growth
            )
        if self.columns:
            run_plan = RunPlan({}, {}, fitting.stats)
            taken = {name for split in fitting.stats.splits for name in fitted._features(split, run_plan)}
            fitted = replace(
                fitted, columns=self.columns.fit(fitting, taken | ({"vector"} if self._op(Embed) else set()))
            )
        return self if fitted == self else fitted

    @property
    def uses_tensorflow(self) -> bool:  # type: ignore[override]
        return self._op(Embed) is not None

    @property
    def fingerprint(self) -> object:
        fingerprint: object = self.loader.options.kind
        for op in self.ops:
            fingerprint = op.fingerprint(fingerprint)
        return (fingerprint, self.columns.settled) if self.columns else fingerprint

    @property
    def growth(self) -> float:
        return self.tensor_growth

    @property
    def understood(self) -> Sequence[str]:
        return [f"Storing each image as {kind}."] if (kind := self.loader.options.kind) else []

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        schema, info = self.loader.describe(split, run_plan)
        schema = replace(schema, fields=self.layout.fields(self._features(split, run_plan)))
        description = Description(schema, {**info, **embed.info} if (embed := self._op(Embed)) else info)
        return self.columns.add_to(description, split, run_plan) if self.columns else description

    def estimate_bytes(self, sample: Sample) -> int:
        size = self._estimate(sample)
        return self.columns.estimate_bytes(sample, size) if self.columns else size

    @property
    def plain_images(self) -> PlainImages | None:
        if type(self) is not ExampleEncoder or self._resizes_anew:  # a subclass may examine otherwise
            return None
        plain = self._geometric.plain_images
        return plain._replace(serialise=None) if plain and self.columns else plain  # `examine` adds their targets

    def encode_sample(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        """Gives the sample's first record, as the geometric ops alone make it. That is enough to judge it by."""
        return self._geometric.first_record(sample, contents)

    def examine(self, sample: Sample, contents: Sequence[bytes]) -> Examined:
        contents = list(contents) if self._resizes_anew else contents  # from a bare list, nothing is handed over
        record, options = self.encode_sample(sample, contents), self.loader.options
        kind = str(read_header(contents[0], options)[1]) if options.encoding == TENSOR else ""
        return Examined(record, contents[0], self.columns.targets_of(sample) if self.columns else None, kind)

    def encode(self, plan: ShardPlan, work: Work) -> Iterator[Outcome]:
        if not plan.samples:
            return iter(())
        split, run_plan = plan.samples[0].split, work.run_plan or RunPlan({}, {}, ListingStats())
        columns = self.columns.features(split, run_plan, plan.samples) if self.columns else None
        maker = RecordMaker(
            self.loader, self.ops, self.layout, self._features(split, run_plan), columns, run_plan.classes, work
        )
        if any(op.streams or isinstance(op, BatchOp) for op in self.ops):
            return maker.stream(plan.samples)
        return maker.encode_each(plan.samples)

    @functools.cached_property
    def _resizes_anew(self) -> bool:
        """Says that the write has no use for the first pass's resized images, as it has other ops too."""
        return self._op(Resize) is not None and len(self.ops) > 1

    def _op(self, kind: type[_Op]) -> _Op | None:
        return next((op for op in self.ops if isinstance(op, kind)), None)

    def _features(self, split: str, run_plan: RunPlan) -> Features:
        features = self.loader.describe(split, run_plan).schema.fields
        for op in self.ops:
            features = op.features(features)
        return features

    @functools.cached_property
    def _geometric(self) -> RecordMaker:
        ops = [op for op in self.ops if op.is_geometric]
        return RecordMaker(
            self.loader, ops, self.layout, replace(self, ops=ops)._features("", RunPlan({}, {}, ListingStats()))
        )

    @functools.cached_property
    def _estimate(self) -> Callable[[Sample], int]:
        options, tile = self.loader.options, self._op(Tile)
        if options.encoding == TENSOR:
            return file_bytes
        for op in self.ops:
            if isinstance(op, Resize):
                options = replace(options, size=op.size or options.size, max_side=op.max_side or options.max_side)
        if not tile:
            if self._op(Embed):
                return lambda _: VECTOR_RECORD_BYTES
            return functools.partial(self.loader.estimate_bytes, options=options)
        tile_pixels = math.prod(tile.size)
        if self._op(Embed):  # a JPEG has about half a byte for each pixel
            growth = tile.growth * 2 * VECTOR_RECORD_BYTES / tile_pixels
        else:
            growth = tile.growth * (math.prod(options.size) / tile_pixels if options.size else 1)
        whole = replace(options, size=None)
        return lambda sample: int(self.loader.estimate_bytes(sample, whole) * growth)
