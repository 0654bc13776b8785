"""From a recording's samples to records, and from records to shards that know where their breaks are."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from shardsmith.common.threads import ordered_map
from shardsmith.core.samples import NewShard, Outcome, Record, Rejection, Sample
from shardsmith.engine import packing
from shardsmith.errors import Unusable
from shardsmith.formats import wire
from shardsmith.sources.sequences import frame_labels
from shardsmith.sources.sequences.timeline import Place

if TYPE_CHECKING:
    from shardsmith.images.prepare import Pixels, PreparedImage

R = TypeVar("R")

_LONGEST_JPEG_SIDE = 65500


def runs(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Cuts wherever the recording changes or time runs backwards, as it may in a pipeline of the user's."""
    run: list[Sample] = []
    for sample in samples:
        if run and (sample.group != run[-1].group or sample.extra.slot <= run[-1].extra.slot):
            yield run
            run = []
        run.append(sample)
    if run:
        yield run


def features(sample: Sample) -> dict[str, wire.Feature]:
    """All but the image."""
    described = {"recording": wire.bytes_feature(sample.group), "frame": wire.int64_feature(sample.extra.number)}
    if sample.classes:
        described["label"] = wire.int64_list(frame_labels.label_of(sample.classes[0]))
    return described


def resized(pixels: "Pixels", size: tuple[int, int] | None) -> "Pixels":
    """The whole frame, stretched: a crop would lose what is at the edge of a screen or a road."""
    from shardsmith.images import geometry

    return pixels._replace(array=geometry.resize(pixels.array, size)) if size else pixels


def as_jpeg(pixels: "Pixels", quality: int) -> "PreparedImage":
    from shardsmith.images import jpeg
    from shardsmith.images.prepare import PreparedImage

    height, width = pixels.array.shape[:2]
    if max(height, width) > _LONGEST_JPEG_SIDE:
        raise Unusable("oversized", f"{width}x{height} pixels: a side is longer than JPEG allows")
    data = jpeg.encode(pixels.array, quality)
    return PreparedImage(data, "JPEG", height, width, pixels.source, pixels.repairs, pixels.array)


def image_record(sample: Sample, image: "PreparedImage") -> Record:
    payload = wire.example(features(sample) | {"image": wire.bytes_feature(image.data)})
    return Record(payload, sample, image.repairs, {"stored_size": (image.height, image.width)}, image=image)


def map_video(
    function: Callable[[Sample, "Pixels"], R], samples: Sequence[Sample], threads: int
) -> Iterator[R | Rejection]:
    """`function` of each of one video's samples and its pixels, from a single pass of the decoder."""
    from shardsmith.formats import video

    def apply(item: tuple[Sample, Any]) -> R | Rejection:
        sample, frame = item
        if frame is None:
            return Rejection(sample.location, "damaged", f"frame {sample.extra.number} cannot be decoded")
        try:
            return function(sample, video.to_pixels(frame))
        except Unusable as fault:
            return Rejection(sample.location, fault.reason, fault.detail)

    wanted = [video.Frame(sample.extra.number, sample.extra.timestamp) for sample in samples]
    return ordered_map(apply, zip(samples, video.decode(samples[0].files[0], wanted), strict=True), threads)


def shard_name(split: str, recording: str, index: int) -> str:
    """It does not depend on the other recordings, so adding one rewrites nothing."""
    readable = "_".join(re.findall("[A-Za-z0-9]+", recording))[-40:] or "frames"
    return f"{split}-{readable}-{packing.stable_hash('recording', recording).hex()[:10]}-{index:05d}.tfrecord"


def into_shards(outcomes: Iterable[Outcome], first_index: int, frames_per_shard: int) -> Iterator[NewShard | Outcome]:
    """A shard's `info` has its first slot, the slot after its last, and the records that come after a break."""
    indexes = itertools.count(first_index)
    info: dict[str, Any] = {}
    held = frames_per_shard
    for outcome in outcomes:
        if isinstance(outcome, Record):
            sample = outcome.sample
            place: Place = sample.extra
            if held == frames_per_shard:
                info = {"recording": sample.group, "start": place.slot, "end": place.slot, "breaks": [], "sizes": []}
                held = 0
                yield NewShard(shard_name(sample.split, sample.group, next(indexes)), info=info)
            if place.slot != info["end"]:
                info["breaks"].append(held)
            size = (outcome.facts or {}).get("stored_size")
            if size and size not in info["sizes"] and len(info["sizes"]) < 2:  # two show that they differ
                info["sizes"].append(size)
            info["end"] = place.slot + 1
            held += 1
        yield outcome
