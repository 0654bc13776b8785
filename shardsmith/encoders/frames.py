"""Encodes a recording's frames as records of JPEGs or of a network's vectors."""

import importlib.metadata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from shardsmith import wire
from shardsmith.common.threads import ordered_map
from shardsmith.core import encoding
from shardsmith.core.encoding import SampleEncoder
from shardsmith.core.parts import Description, Examined, Fitting, ShardPlan, Work
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.sample_files import prepare_once
from shardsmith.core.statistics import RecordingStats
from shardsmith.errors import Unusable
from shardsmith.features import Example, Image
from shardsmith.formats import class_maps
from shardsmith.images import flatness, geometry, jpeg, signs
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import Pixels, PreparedImage, prepare_image, read_header, read_pixels
from shardsmith.ops.embed import VECTOR_RECORD_BYTES, Embed
from shardsmith.samples import FramePlace, Outcome, Record, Rejection, Sample
from shardsmith.schema import Field, Schema

R = TypeVar("R")

_LONGEST_JPEG_SIDE = 65500


@dataclass(frozen=True, kw_only=True)
class FrameExamples(SampleEncoder):
    options: ImageOptions
    size: tuple[int, int] | None = None
    quality: int = 100
    embed: Embed | None = None
    uses_tensorflow: bool = False

    def fit(self, fitting: Fitting) -> "FrameExamples":
        return replace(self, embed=self.embed.fit(fitting)) if self.embed else self

    @property
    def fingerprint(self) -> object:
        return self.embed and self.embed.digest, importlib.metadata.version("av")

    def encode(self, plan: ShardPlan, work: Work) -> Iterator[Outcome]:
        def encode_pixels(sample: Sample, pixels: Pixels) -> Outcome:
            return encoding.within_limit(self._jpeg_record(sample, pixels), work.limits.max_record_bytes)

        for run in runs(plan.samples):
            place = run[0].annotated(FramePlace)
            if place.fault:
                yield Rejection(run[0].location, *place.fault)
            elif self.embed:
                yield from self._vector_records(self.embed, run, work)
            elif place.video_bytes:
                yield from map_video(encode_pixels, run, work.threads)
            else:
                yield from super().encode(ShardPlan(plan.name, run), work)

    def encode_sample(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        options = replace(self.options, quality=self.quality)
        if self.size in (None, read_header(contents[0], options.max_pixels).upright_size):
            return image_record(sample, prepare_once(prepare_image, contents[0], options, contents))
        return self._jpeg_record(sample, read_pixels(contents[0], options))

    def examine_all(self, samples: Iterable[Sample], work: Work, see: Callable[[Examined], R]) -> Iterator[R | None]:
        """Looks at one frame of each recording. Of all their frames, some would be alike in any two."""

        def look(sample: Sample, pixels: Pixels) -> R:
            return tell(Examined(self._jpeg_record(sample, pixels), pixels.array.tobytes()))

        def tell(examined: Examined) -> R:
            record, image = examined.record, cast(Pixels, examined.record.image)
            if signs.FLAT in flatness.signs_of(image):  # any two recordings may fade to black, so it stands alone
                record = Record(record.sample.key.encode("utf-8", "surrogateescape"), record.sample)
            return see(examined._replace(record=record))

        for sample in samples:
            if not sample.annotated(FramePlace).is_middle:
                yield None
            elif sample.annotated(FramePlace).video_bytes:
                yield from (None if isinstance(each, Rejection) else each for each in map_video(look, [sample], 1))
            else:
                yield from super().examine_all([sample], work, tell)

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        picture = Field("image", "uint8", (*(self.size or (None, None)), 3), "image")
        fields = {
            "image": Field("image", "float32", (self.embed.length,)) if self.embed else picture,
            "recording": Field("recording", "string"),
            "frame": Field("frame", "int64"),
        }
        if width := run_plan.stats[RecordingStats].label_width(split):
            fields["label"] = Field("label", "int64", (width,))
        info = self.embed.info if self.embed else {}
        info["class_map"] = [list(class_maps.label_of(name)) for name in run_plan.classes]
        used = run_plan.stats.class_sizes
        info["classes_used"] = [label for name, label in run_plan.classes.items() if (split, name) in used]
        return Description(Schema(fields, supervised=("image", "label") if width else None), info)

    def estimate_bytes(self, sample: Sample) -> int:
        if self.embed:
            return VECTOR_RECORD_BYTES
        return (
            self.size[0] * self.size[1]
            if self.size
            else sample.annotated(FramePlace).video_bytes or super().estimate_bytes(sample)
        )

    def _jpeg_record(self, sample: Sample, pixels: Pixels) -> Record:
        return image_record(sample, as_jpeg(resized(pixels, self.size), self.quality))

    def _vector_records(self, embed: Embed, samples: Sequence[Sample], work: Work) -> Iterator[Outcome]:
        def load(sample: Sample, pixels: Pixels) -> Example:
            return {"image": Image(b"", self.options, edited=resized(pixels, embed.input_size))}

        if samples[0].annotated(FramePlace).video_bytes:
            loaded = map_video(load, samples, work.threads)
        else:
            loaded = encoding.map_samples(
                lambda each, data: load(each, read_pixels(data[0], self.options)), samples, work
            )
        pairs = zip(samples, loaded, strict=True)
        tagged: Iterable[tuple[Any, Example | None]] = (
            (each, None) if isinstance(each, Rejection) else (sample, each) for sample, each in pairs
        )
        for tag, example in embed.finish(tagged):
            if isinstance(tag, Rejection):
                yield tag
            elif example:
                payload = wire.example(features(tag) | {"image": wire.float_list(example["vector"])})
                pixels = example["image"].decode()
                yield encoding.within_limit(
                    Record(payload, tag, pixels.repairs, image=pixels), work.limits.max_record_bytes
                )


def runs(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Cuts the samples wherever the recording changes or time runs backwards, as it may in a user's pipeline."""
    run: list[Sample] = []
    for sample in samples:
        if run and (
            sample.group != run[-1].group or sample.annotated(FramePlace).slot <= run[-1].annotated(FramePlace).slot
        ):
            yield run
            run = []
        run.append(sample)
    if run:
        yield run


def features(sample: Sample) -> dict[str, wire.Feature]:
    described = {
        "recording": wire.bytes_feature(sample.group),
        "frame": wire.int64_feature(sample.annotated(FramePlace).number),
    }
    if sample.classes:
        described["label"] = wire.int64_list(class_maps.label_of(sample.classes[0]))
    return described


def resized(pixels: Pixels, size: tuple[int, int] | None) -> Pixels:
    """Stretches the whole frame, since a crop would lose what is at the edge of a screen or a road."""
    return pixels._replace(array=geometry.resize(pixels.array, size)) if size else pixels


def as_jpeg(pixels: Pixels, quality: int) -> PreparedImage:
    from shardsmith.images.prepare import PreparedImage

    height, width = pixels.array.shape[:2]
    if max(height, width) > _LONGEST_JPEG_SIDE:
        raise Unusable("oversized", f"{width}x{height} pixels: a side is longer than JPEG allows")
    data = jpeg.encode(pixels.array, quality)
    return PreparedImage(data, "JPEG", height, width, pixels.source, pixels.repairs, pixels.array)


def image_record(sample: Sample, image: PreparedImage) -> Record:
    payload = wire.example(features(sample) | {"image": wire.bytes_feature(image.data)})
    return Record(payload, sample, image.repairs, {"stored_size": (image.height, image.width)}, image=image)


def map_video(
    function: Callable[[Sample, Pixels], R], samples: Sequence[Sample], threads: int
) -> Iterator[R | Rejection]:
    """Calls `function` on each of one video's samples and its pixels, in a single pass of the decoder."""
    from shardsmith.formats import video

    def apply(item: tuple[Sample, Any]) -> R | Rejection:
        sample, frame = item
        if frame is None:
            return Rejection(
                sample.location, "damaged", f"frame {sample.annotated(FramePlace).number} cannot be decoded"
            )
        try:
            return function(sample, video.to_pixels(frame))
        except Unusable as fault:
            return Rejection(sample.location, fault.reason, fault.detail)

    wanted = [
        video.VideoFrame(sample.annotated(FramePlace).number, sample.annotated(FramePlace).timestamp)
        for sample in samples
    ]
    return ordered_map(apply, zip(samples, video.decode(samples[0].files[0], wanted), strict=True), threads)
