"""Converts videos and folders of frames to records in time order, as images or as a model's vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from shardsmith import flags
from shardsmith.core.recipe import Check, Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import RecordingStats
from shardsmith.dataset.manifest import Part
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import flag
from shardsmith.job import input_of, make_recipe
from shardsmith.jobs.cleaning_flags import exclusion
from shardsmith.jobs.image_job import model_flag
from shardsmith.jobs.side_file_flags import SideFileFlags, side_files_of
from shardsmith.selection import numbering
from shardsmith.selection.splits import AssignSplits
from shardsmith.sharding.in_time_order import InTimeOrder
from shardsmith.sources.sequences.frame_labels import check_column_order
from shardsmith.sources.sequences.timeline import Recordings

_QUALITY = 100


@dataclass(frozen=True, kw_only=True)
class Sequences(SideFileFlags):
    """Each video, and each folder of numbered frames, is one recording. A CSV in or beside it gives labels."""

    name = "sequences"
    lacks: ClassVar = {
        **dict.fromkeys(
            ("num_shards", "shard_size", "workers"), "shards follow the recordings. See --frames_per_shard"
        ),
        **dict.fromkeys(("dedupe", "exclude_like", "limit"), "it would leave gaps in the recordings. See --exclude"),
        **dict.fromkeys(("group_pattern", "stratify"), "each recording is a group, with many labels"),
        "shard_format": "`load_sequences` reads only TFRecord",
        "append": InTimeOrder.why_no_append,
    }

    model: str | None = model_flag()
    frames_per_shard: int = flag(1024, "consecutive frames of one recording", flags.positive, metavar="N")
    every: int = flag(1, "keep one frame in N", flags.positive, metavar="N")
    size: tuple[int, int] | None = flag(None, "resize whole frames", flags.height_and_width, metavar="HxW")
    quality: int | None = flag(
        None, f"of the JPEGs we encode (default: {_QUALITY})", flags.integer(1, 100), metavar="Q"
    )
    split_by: str = flag(
        "recording",
        "give a split whole recordings with their copies, the tail of each, or recordings by name alone",
        flags.one_of("recording", "tail", "name"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_by == "tail" and not self.fractions:
            raise UsageError("--split_by tail needs --splits, such as train=0.9,validation=0.1.")
        if self.model and self.quality:
            raise UsageError("--model stores no image, so --quality has no effect.")

    def recipe(self) -> Recipe:
        from shardsmith.encoders.frames import FrameExamples
        from shardsmith.ops.embed import Embed
        from shardsmith.selection.dividing import Divide

        tails, whole = (self.fractions, None) if self.split_by == "tail" else (None, self.fractions)
        source = Recordings(
            input=input_of(self),
            side_files=side_files_of(self),
            every=self.every,
            tails=tails,
            max_pixels=self.max_pixels,
            text_encoding=self.text_encoding,
        )
        encoder = FrameExamples(
            options=self.image_options(),
            size=self.size,
            quality=self.quality or _QUALITY,
            embed=Embed(self.model, self.size) if self.model else None,
            uses_tensorflow=bool(self.model),
        )
        return make_recipe(
            self,
            source=source,
            steps=[
                AssignSplits(self.split, bool(whole)),
                *exclusion(self),
                *([Divide(whole, self.split_by, by_rank=True)] if whole else []),
            ],
            numbering=numbering.for_label_vectors,
            sharding=InTimeOrder(self.frames_per_shard),
            encoder=encoder,
            checks=[_UsableSplits(tuple(tails or ()))],
        )


@dataclass(frozen=True)
class _UsableSplits(Check):
    wanted: Sequence[str]

    def before(self, run_plan: RunPlan) -> None:
        check_column_order(run_plan.stats[RecordingStats])
        for split in run_plan.splits:
            run_plan.stats[RecordingStats].label_width(split)

    def after(self, parts: Sequence[Part]) -> None:
        for split in sorted({*self.wanted} - {part.split for part in parts if part.records}):
            raise ShardsmithError(f"{split} would get no frames: the recordings are too short. Check --splits.")
