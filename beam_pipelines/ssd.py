"""Detection records to augmented SSD300 batches, one file for each worker and step."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core import encoding
from shardsmith.core.samples import Listed, NewShard, Outcome, Record, Rejection, Sample, Skipped
from shardsmith.dataset.schema import Schema
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.listing import Census
from shardsmith.engine.planning import ShardPlan
from shardsmith.engine.summary import Summary
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import REQUIRED, flag
from shardsmith.formats.ssd import layout
from shardsmith.jobs.job import Job
from shardsmith.sharding import dealt
from shardsmith.sources import detection_records

if TYPE_CHECKING:
    from shardsmith.encoders.ssd.batches import Example

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Ssd(Job):
    """Writes OUTPUT/worker_<w>/train-<B>-<step>.tfrecord, each one ready batch for Habana's SSD-ResNet34."""

    name = "ssd"

    input: str = flag(
        REQUIRED,
        "detection records: a dataset, a folder, a file, a glob or the start of the files' names",
        flags.path,
        setting=False,
        aliases=("-i", "--input_pattern"),
    )
    output: str = flag(
        "", "the dataset's folder, local or gs://", flags.path, setting=False, aliases=("-o", "--output_dir")
    )
    workers: int = flag(1, "training processes, each with its own images", flags.positive, metavar="W", aliases=("-w",))
    batch_size: int = flag(REQUIRED, "the trainer's, for one worker", flags.positive, metavar="B", aliases=("-b",))
    steps: int = flag(
        REQUIRED,
        "batches for each worker; raising it adds only the new files",
        flags.integer(1, layout.LAST_STEP),
        metavar="N",
        setting=False,
        aliases=("-s",),
    )
    normalize: bool = flag(False, "store normalised images, as trainers from release 1.4.0 need", flags.boolean)
    label_map: str | None = flag(
        None, "the classes of records that are neither COCO nor Shardsmith's", flags.path, metavar="FILE", setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_shards or self.shard_size:
            raise UsageError("Each file holds one batch, so --num_shards and --shard_size do not apply. See --steps.")
        if (size := self.batch_size * layout.IMAGE_BYTES) > self.max_record_bytes:
            raise UsageError(
                f"--batch_size {self.batch_size} makes records of {size} bytes, which is over --max_record_bytes "
                f"{self.max_record_bytes}."
            )

    def find_sources(self) -> Iterator[detection_records.RecordFile | Listed]:
        return detection_records.find_inputs(self.input, self.output, self.label_map)

    def list_source(self, source: detection_records.RecordFile | Listed) -> Iterable[Listed]:
        if isinstance(source, detection_records.RecordFile):
            return detection_records.list_records(source, self.max_pixels, self.max_file_bytes)
        return [source]

    def class_ids(self, census: Census, taken: Mapping[str, int]) -> dict[str, int]:
        return census.facts[detection_records.CLASS_MAP].ids

    def check_catalog(self, catalog: Catalog) -> None:
        if (images := catalog.splits["train"].samples) < self.workers:
            raise ShardsmithError(f"{self.input} has {images} images with boxes, too few for --workers {self.workers}.")
        if other_name := catalog.facts.get(detection_records.OTHER_NAME):
            logger.warning("Class %d is %r here and %r in COCO. If this is not COCO, give --label_map.", *other_name)

    @property
    def planning(self) -> Literal["arranged"]:
        return "arranged"

    def forecast(self, split: str, catalog: Catalog) -> tuple[int, int, int]:
        files = self.workers * self.steps
        return files, files, files * self.batch_size * layout.IMAGE_BYTES

    def shard_patterns(self, split: str) -> Sequence[str]:
        return ["worker_*/train-*"]

    def arrange(self, split: str, samples: Sequence[Sample], catalog: Catalog) -> Iterator[ShardPlan]:
        unused = len(samples)
        for batch in dealt.deal(samples, self.seed, self.workers, self.batch_size, self.steps):
            unused -= batch.new
            name = layout.batch_name(batch.worker, self.batch_size, batch.step)
            yield ShardPlan(name, batch.samples, batch.worker, (batch.step, batch.new))
        if unused:  # counted by a plan of their own, so that no batch depends on --steps
            yield ShardPlan("unused", (), extra=unused)

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        raise UsageError("An SSD record is a whole batch, so this job cannot encode samples one by one.")

    def produce(self, plan: ShardPlan, catalog: Catalog, threads: int) -> Iterator[NewShard | Outcome]:
        if plan.worker is None:
            yield Skipped(plan.extra)
            return
        from shardsmith.encoders.ssd import batches

        batches.keep_freed_memory()
        worker, (step, new) = plan.worker, plan.extra
        classes = catalog.facts[detection_records.CLASS_MAP]
        ids, options = classes.by_source_id, self.image_options(apply_exif=False)
        tallies: Counter[str] = Counter()

        def make(sample: Sample, contents: Sequence[bytes]) -> tuple["Example", int]:
            labelled = detection_records.parse_record(contents[0], sample.files[0], ids, classes.origin)
            place = (self.seed, worker, step, sample.extra)
            return batches.make_example(labelled, place, self.normalize, options), labelled.dropped

        def examples() -> Iterator["Example"]:
            placed = [sample._replace(extra=position) for position, sample in enumerate(plan.samples)]
            for position, made in enumerate(encoding.map_samples(make, placed, threads, self.max_file_bytes)):
                if isinstance(made, Rejection):  # a batch must be full, and the shares were dealt already
                    raise ShardsmithError(
                        f"{detection_records.describe(placed[position].files[0])} holds an image that does not decode "
                        f"({made.detail}). Write the records with `shardsmith detection`, which leaves such images out."
                    )
                tallies["dropped_boxes"] += made[1] if position < new else 0
                yield made[0]

        payload = batches.serialize(examples())
        yield NewShard(plan.name, worker)
        facts = {"keys": [sample.key for sample in plan.samples]}
        yield Record(payload, plan.samples[0], facts=facts, tallies=+tallies, inputs=new)

    def schema(self, split: str, catalog: Catalog) -> Schema:
        return layout.batch_schema(self.batch_size)

    def hidden_inputs(self, census: Census) -> Any:
        return census.facts[detection_records.CLASS_MAP].by_source_id

    def part_info(self, split: str, catalog: Catalog) -> dict[str, Any]:
        return {"steps": self.steps, "source_ids": catalog.facts[detection_records.CLASS_MAP].source_ids}


JOB = Ssd


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    required: dict[str, Any] = {"batch_size": None, "steps": None}  # so that leaving one out is a UsageError
    return launch.run_job(Ssd(input=os.fspath(input), output=os.fspath(output), **required | settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Ssd.name)
