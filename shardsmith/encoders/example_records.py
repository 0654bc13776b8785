"""Takes each sample through a loader, ops and a layout, and gives its records with their rows."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from shardsmith.common.threads import ordered_map
from shardsmith.core import encoding
from shardsmith.core.encoding import ANNOTATION, annotation_digest
from shardsmith.core.parts import Work
from shardsmith.core.plain_images import PlainImages
from shardsmith.core.sample_files import SampleFiles
from shardsmith.encoders.columns import ColumnFeatures
from shardsmith.encoders.loaders import LabelledImages, Loaded, Loader
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.features import ClassLabel, Example, Image, Objects
from shardsmith.images.options import TENSOR
from shardsmith.layouts.layout import Layout
from shardsmith.layouts.trainers import CLASSIFICATION
from shardsmith.ops import BatchOp, Op
from shardsmith.ops.embed import Embed
from shardsmith.ops.resize import Resize
from shardsmith.samples import Outcome, Record, Rejection, Sample, Skipped
from shardsmith.schema import Features


class _Item(NamedTuple):
    """Holds one example on its way to a record."""

    sample: Sample
    loaded: Loaded
    example: Example
    is_first: bool = True  # of its sample, so it accounts for the input
    shows_source: bool = True  # it is the first of its row, and copies are found by it


class RecordMaker(NamedTuple):
    """Makes the records of one plan."""

    loader: Loader
    ops: Sequence[Op]
    layout: Layout
    features: Features
    columns: ColumnFeatures | None = None
    class_ids: Mapping[str, int] = {}
    work: Work = Work()

    @property
    def plain_images(self) -> PlainImages | None:
        options, resize = self.loader.options, self.ops[0] if len(self.ops) == 1 else None
        if type(resize) is Resize and not (options.size or options.max_side):
            options = replace(options, size=resize.size, max_side=resize.max_side)
        elif self.ops:
            return None
        if options.encoding == TENSOR:
            return None
        is_labelled = type(self.loader) is LabelledImages and self.layout == CLASSIFICATION and not self.columns
        return PlainImages(options, self.layout.write_labelled if is_labelled else None)

    def first_record(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        return self.record(next(self.items(sample, contents)))._replace(sample=sample)

    def encode_each(self, samples: Iterable[Sample]) -> Iterator[Outcome]:
        """Gives each sample to one thread. It is rejected whole if any of its records is."""

        def encode(sample: Sample, contents: SampleFiles) -> Sequence[Outcome]:
            if contents.record:
                return [contents.record]
            outcomes: list[Outcome] = list(map(self.outcome, self.items(sample, contents)))
            return [each for each in outcomes if isinstance(each, Rejection)][:1] or outcomes or [Skipped()]

        groups = encoding.map_samples(encode, samples, self.work, self.plain_images)
        outcomes = (outcome for each in groups for outcome in ([each] if isinstance(each, Rejection) else each))
        return encoding.in_bursts(outcomes, lambda each: len(each.payload) if isinstance(each, Record) else 0)

    def stream(self, samples: Iterable[Sample]) -> Iterator[Outcome]:
        """Holds only a few examples at once. Only a sample's first can reject it, as that is written by the next."""
        ops, threads = self.ops, self.work.threads

        def start(sample: Sample, contents: Sequence[bytes]) -> Iterator[_Item | Outcome]:
            items = self.items(sample, contents)
            return itertools.chain([next(items, Skipped())], _without_rejections(items, sample))

        # If the threads share one image's tiles, only one image is held decoded.
        work = self.work._replace(threads=1) if any(op.streams for op in ops) else self.work
        started = encoding.map_samples(start, samples, work)
        groups: Iterable[Iterable[Any]] = ([each] if isinstance(each, Rejection) else each for each in started)
        if isinstance(last := ops[-1], BatchOp):
            tagged = ((item, item.example if isinstance(item, _Item) else None) for each in groups for item in each)
            groups, threads = [(item._replace(example=done) if done else item for item, done in last.finish(tagged))], 1
        is_rejected = False
        for group in groups:
            for is_first, outcome in ordered_map(self._streamed, group, threads):
                if is_first:
                    is_rejected = isinstance(outcome, Rejection)
                    yield outcome
                elif isinstance(outcome, Rejection) and not is_rejected:
                    raise _too_late(outcome)
                elif not is_rejected:
                    yield outcome
            del group

    def _streamed(self, item: _Item | Outcome) -> tuple[bool, Outcome]:
        if not isinstance(item, _Item):
            return True, item
        outcome = self.outcome(item)
        if isinstance(outcome, Rejection) and outcome.reason == "oversized" and item.example["image"].whole:
            raise ShardsmithError(f"A tile of {outcome.path} is too large: {outcome.detail}. Give a smaller --tile.")
        return item.is_first, outcome

    def items(self, sample: Sample, contents: Sequence[bytes]) -> Iterator[_Item]:
        loaded, ops = self.loader.load(sample, contents), self.ops
        examples = [loaded.example]
        if self.columns:
            with _naming_the_cause(f"The columns of {sample.location}"):
                examples = [loaded.example | self.columns.values(row) for row in sample.rows]
        is_first = True
        for example in examples:
            try:
                for number, result in enumerate(_applied(ops, example)):
                    yield _Item(sample, loaded, result, is_first, not number)
                    is_first = False
            except ValueError as error:
                raise self._blame_ops(sample, error) from None

    def outcome(self, item: _Item) -> Record | Rejection:
        try:
            record = self.record(item)
        except Unusable as fault:
            return Rejection(fault.path or item.sample.location, fault.reason, fault.detail)
        except ValueError as error:
            raise self._blame_ops(item.sample, error) from None
        outcome = encoding.within_limit(record, self.work.limits.max_record_bytes)
        return encoding.without_pixels(outcome) if isinstance(outcome, Record) else outcome

    def record(self, item: _Item) -> Record:
        sample, loaded, example, is_first, shows_source = item
        sample = self._with_classes(sample, example)
        values = {name: example[name] for _, name, _ in self.columns.columns if name in example} if self.columns else {}
        if values:
            example = {name: value for name, value in example.items() if name not in values}
        payload, stored, digest, further = self.layout.write(example, sample.labels, self.features)

        image: Image = example.get("image") or next(value for value in example.values() if isinstance(value, Image))
        made: Any = stored or image.decode()
        row, seen = _describe(image, made, digest, example, shows_source)
        row |= loaded.row
        if "mask" in self.features:
            row |= annotation_digest(example["mask"].ids.tobytes())
        if self.columns:
            if taken := further.keys() & self.columns.fields().keys():
                raise ValueError(f"the key {min(taken)!r} cannot be a further feature's name. Choose another")
            with _naming_the_cause(f"The columns of {sample.location}"):
                columns = self.columns.example(values)
            payload += columns  # protobuf reads the two as one
            row |= annotation_digest(row.get(ANNOTATION, "").encode() + columns)

        tallies = dict(loaded.tallies) if is_first else {}
        if "boxes" in self.features:
            tallies["objects"] = len(sample.classes)
        may_add = self.ops and not all(op.is_geometric for op in self.ops)
        if may_add and image.holds_values:  # an op may have changed the type or the bands
            array, field = image.pixels, self.layout.fields(self.features)["image"]
            further["image"] = replace(field, dtype=array.dtype.name, shape=(*field.shape[:2], array.shape[2]))
        repairs = made.repairs + loaded.repairs if is_first else ()
        return Record(payload, sample, repairs, row, tallies, seen, int(is_first), further if may_add else None)

    def _with_classes(self, sample: Sample, example: Example) -> Sample:
        labelled = example.get("boxes" if "boxes" in self.features else "class_names")
        if (names := labelled.names if isinstance(labelled, (ClassLabel, Objects)) else ()) == sample.classes:
            return sample
        ids = {**self.class_ids, **dict(zip(sample.classes, sample.labels, strict=True))}
        if unknown := [name for name in names if name not in ids]:
            raise ValueError(f"the class {unknown[0]!r} has no id. List all classes, old and new, in --classes")
        return sample._replace(classes=names, labels=tuple(ids[name] for name in names))

    def _blame_ops(self, sample: Sample, error: ValueError) -> Exception:
        names = [str(op) for op in self.ops if not (op.is_geometric or isinstance(op, Embed))]
        if isinstance(error, ShardsmithError) or not names:
            return error
        return ShardsmithError(f"{' or '.join(names)} on {sample.location}: {error}.")


def _applied(ops: Sequence[Op], example: Example) -> Iterator[Example]:
    examples: Iterable[Example] = (example,)
    for op in ops:
        examples = itertools.chain.from_iterable(map(op.apply, examples))
    return iter(examples)


def _describe(image: Image, made: Any, digest: str, example: Example, shows_source: bool) -> tuple[dict[str, Any], Any]:
    """Gives what a record's row says of its image, and the picture by which the engine finds copies and flat images.

    Only a sample's first record stands for the source. Else its crops would be copies of each other, and tiles of sea,
    sky or blank glass would all look alike.
    """
    if image.whole:
        row = {"image": (image.header.format, *image.size), "tile": (example["tile_top"], example["tile_left"])}
        if not shows_source:
            return row, None
        return row | {"sha256": hashlib.sha256(image.file).hexdigest()}, image.whole.summarise()
    seen = made if shows_source else made._replace(source=made.source._replace(origin=None))
    return {"sha256": digest} if digest else {}, seen


def _without_rejections(items: Iterator[_Item], sample: Sample) -> Iterator[_Item]:
    try:
        yield from items
    except Unusable as fault:
        raise _too_late(Rejection(sample.location, fault.reason, fault.detail)) from None


def _too_late(rejection: Rejection) -> ShardsmithError:
    return ShardsmithError(
        "{} cannot be used ({}: {}), but some of its records are written already. Mend it, or leave it out with "
        "--exclude.".format(*rejection)
    )


@contextmanager
def _naming_the_cause(heading: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ShardsmithError(f"{heading}: {error}.") from None
