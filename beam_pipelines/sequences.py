"""Videos and folders of frames to records in time order, as images or as a model's vectors."""

import importlib.metadata
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core import encoding
from shardsmith.core.samples import Ignored, Listed, NewShard, Outcome, Record, Rejection, Sample
from shardsmith.dataset.manifest import Part
from shardsmith.dataset.schema import Field, Schema
from shardsmith.encoders import frames
from shardsmith.encoders.vectors.embedding import Decoded, ModelJob
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.listing import Census
from shardsmith.engine.planning import ShardPlan
from shardsmith.engine.summary import Summary
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.sources.sequences import frame_labels, recordings, timeline
from shardsmith.sources.sequences.recordings import Recording
from shardsmith.storage import trees

if TYPE_CHECKING:
    from shardsmith.images.prepare import Pixels

logger = logging.getLogger(__name__)

_QUALITY = 100


@dataclass(frozen=True, kw_only=True)
class Sequences(ModelJob):
    """Each video, and each folder of numbered frames, is one recording. A CSV in or beside it gives labels."""

    name = "sequences"

    frames_per_shard: int = flag(1024, "consecutive frames of one recording", flags.positive, metavar="N")
    every: int = flag(1, "keep one frame in N", flags.positive, metavar="N")
    size: tuple[int, int] | None = flag(None, "resize whole frames", flags.height_and_width, metavar="HxW")
    quality: int | None = flag(None, "of the JPEGs we encode (default: 100)", flags.integer(1, 100), metavar="Q")
    splits: dict[str, float] | None = flag(
        None, "divide an input without split folders", flags.fractions, metavar="train=0.9,validation=0.1"
    )
    split_by: str = flag(
        "recording", "give a split whole recordings, or the tail of each", flags.one_of("recording", "tail")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("num_shards", "shard_size", "workers"):
            if getattr(self, name):
                raise UsageError(f"--{name} does not apply: shards follow the recordings. See --frames_per_shard.")
        if self.split_by == "tail" and not self.splits:
            raise UsageError("--split_by tail needs --splits, such as train=0.9,validation=0.1.")
        if self.model and self.quality:
            raise UsageError("--model stores no image, so --quality has no effect.")

    def find_sources(self) -> list[Recording | Ignored]:
        found, ignored = recordings.find_recordings(trees.open_tree(self.input, self.output), self.input)
        if placed := recordings.in_split_folders(found, self.input):
            if self.splits:
                raise UsageError(f"{self.input} has split folders already. Drop --splits.")
            found = placed
        elif found and self.splits and self.split_by == "recording":
            found = recordings.split_whole(found, self.splits, self.input)
        return [*found, ignored]

    def list_source(self, source: Recording | Ignored) -> Iterable[Listed]:
        if isinstance(source, Ignored):
            return [source]
        tails = self.splits if self.split_by == "tail" else None
        return timeline.list_recording(source, self.every, tails, self.max_pixels)

    def class_ids(self, census: Census, taken: Mapping[str, int]) -> dict[str, int]:
        new = sorted(census.classes - taken.keys(), key=frame_labels.label_of)
        return dict(taken) | {name: label for label, name in enumerate(new, max(taken.values(), default=-1) + 1)}

    def check_catalog(self, catalog: Catalog) -> None:
        for split in catalog.splits:
            timeline.label_width(catalog.facts, split)

    @property
    def planning(self) -> Literal["arranged"]:
        return "arranged"

    def why_no_append(self) -> str:
        return "a plain rerun already converts only the recordings that are new or changed"

    def estimate_bytes(self, sample: Sample) -> int:
        if self.size and not self.model:
            return self.size[0] * self.size[1]
        return (not self.model and sample.extra.video_bytes) or super().estimate_bytes(sample)

    def sort_key(self, sample: Sample) -> int:
        return sample.extra.slot

    def arrange(self, split: str, samples: Sequence[Sample], catalog: Catalog) -> Iterator[ShardPlan]:
        """A video is one plan, so that it is decoded once. A folder's shards are written in parallel."""
        each = len(samples) if samples[0].extra.video_bytes else self.frames_per_shard
        for index, start in enumerate(range(0, len(samples), each)):
            name = frames.shard_name(split, samples[0].group, index)
            yield ShardPlan(name, samples[start : start + each], extra=index)

    def produce(self, plan: ShardPlan, catalog: Catalog, threads: int) -> Iterator[NewShard | Outcome]:
        yield from frames.into_shards(self.encode_all(plan.samples, threads), plan.extra, self.frames_per_shard)
        self.check_model(catalog)

    def encode_all(self, samples: Iterable[Sample], threads: int) -> Iterator[Outcome]:
        for run in frames.runs(samples):
            place = run[0].extra
            if place.fault:
                yield Rejection(run[0].location, *place.fault)
            elif self.model:
                yield from self.embed_all(self._model_inputs(run, threads), "image", frames.features)
            elif place.video_bytes:
                yield from frames.map_video(self._encode_pixels, run, threads)
            else:
                yield from super().encode_all(run, threads)

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        from shardsmith.images.prepare import prepare_image, read_header, read_pixels

        options = self.image_options(quality=self.quality or _QUALITY)
        if self.size in (None, read_header(contents[0], self.max_pixels).upright_size):
            return frames.image_record(sample, prepare_image(contents[0], options))
        return self._jpeg_record(sample, read_pixels(contents[0], options))

    def _jpeg_record(self, sample: Sample, pixels: "Pixels") -> Record:
        image = frames.as_jpeg(frames.resized(pixels, self.size), self.quality or _QUALITY)
        return frames.image_record(sample, image)

    def _encode_pixels(self, sample: Sample, pixels: "Pixels") -> Outcome:
        return encoding.within_limit(self._jpeg_record(sample, pixels), self.max_record_bytes)

    def _model_inputs(self, samples: Sequence[Sample], threads: int) -> Iterator[Decoded]:
        from shardsmith.images.prepare import read_pixels

        size, options = self.load_model().size, self.image_options()

        def fit(sample: Sample, pixels: "Pixels") -> Decoded:
            return sample, frames.resized(pixels, size)

        def read(sample: Sample, contents: Sequence[bytes]) -> Decoded:
            return fit(sample, read_pixels(contents[0], options))

        if samples[0].extra.video_bytes:
            return frames.map_video(fit, samples, threads)
        return encoding.map_samples(read, samples, threads, self.max_file_bytes)

    def schema(self, split: str, catalog: Catalog) -> Schema:
        picture = Field("image", "uint8", (*(self.size or (None, None)), 3), "image")
        fields = {
            "image": self.vector_field("image", catalog) if self.model else picture,
            "recording": Field("recording", "string"),
            "frame": Field("frame", "int64"),
        }
        if width := timeline.label_width(catalog.facts, split):
            return Schema(fields | {"label": Field("label", "int64", (width,))}, supervised=("image", "label"))
        return Schema(fields)

    def hidden_inputs(self, census: Census) -> Any:
        return super().hidden_inputs(census), importlib.metadata.version("av")

    def part_info(self, split: str, catalog: Catalog) -> dict[str, Any]:
        used = [label for name, label in catalog.classes.items() if (split, name) in catalog.census.class_sizes]
        class_map = [list(frame_labels.label_of(name)) for name in catalog.classes]
        return super().part_info(split, catalog) | {"class_map": class_map, "classes_used": used}

    def check_parts(self, parts: Sequence[Part]) -> None:
        for split in sorted({*(self.splits or ())} - {part.split for part in parts if part.records}):
            logger.warning("%s got no frames: its recordings are damaged or too short.", split)


JOB = Sequences


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(Sequences(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Sequences.name)
