"""Adding shards to a part without touching those it has. docs/appending.md gives the rules."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardsmith.core.samples import Sample
from shardsmith.dataset.manifest import Manifest, Part, Task
from shardsmith.engine import history
from shardsmith.engine.history import BATCHES, UNCHANGED
from shardsmith.engine.staging import note
from shardsmith.errors import ShardsmithError
from shardsmith.jobs.job import DEFAULT_SHARD_SIZE, Job

if TYPE_CHECKING:
    from shardsmith.engine.cataloguing import Catalog

Note = dict[str, str]

_HIDDEN_INPUTS = "hidden_inputs"  # in a part's info


class Extension(NamedTuple):
    """The shards that a part has, and how its new samples are cut into further ones."""

    part: Part
    tasks: tuple[Task, ...]  # one for each shard
    ends: tuple[int, ...]  # for each new shard, the rank after its last sample
    workers: tuple[int | None, ...]  # and its worker


def extend(job: Job, part: Part, samples: int, estimated_bytes: int) -> Extension:
    """New shards are no larger than the first run's were meant to be, and none is planned empty."""
    tasks = history.shard_tasks(part)
    if part.settings.get("num_shards"):
        first = tasks[: batches(part)[0]["shards"]]
        shard_samples = max(task.counts.listed for task in first) or 1
    else:
        shard_samples = max(1, (job.shard_size or DEFAULT_SHARD_SIZE) * samples // max(1, estimated_bytes))
    held = [0] * (job.workers or 1)
    for shard in part.shards:
        held[shard.worker or 0] += shard.records
    sizes, workers = [], []
    for worker, share in enumerate(level(held, samples)):
        count = -(-share // shard_samples)
        sizes += [(index + 1) * share // count - index * share // count for index in range(count)]
        workers += [worker if job.workers else None] * count
    return Extension(part, tuple(tasks), tuple(itertools.accumulate(sizes)), tuple(workers))


def level(held: Sequence[int], more: int) -> list[int]:
    """How many of `more` samples each worker gets, so that those who hold fewest catch up first."""
    takers = sorted(range(len(held)), key=held.__getitem__)
    total = more + sum(held)
    while held[takers[-1]] * len(takers) > total:
        total -= held[takers.pop()]
    each, spare = divmod(total, len(takers))
    shares = {worker: each + (place < spare) - held[worker] for place, worker in enumerate(takers)}
    return [shares.get(worker, 0) for worker in range(len(held))]


def batches(part: Part) -> list[dict[str, Any]]:
    return part.info.get(BATCHES) or [{"input": part.input, "shards": len(part.shards)}]


class Review(NamedTuple):
    """What became of the sources of a shard that stays as it is."""

    changes: list[Note]
    amended: tuple[Task, list[Note]] | None  # with its notes, if some of its rejections no longer stand


def review(job: Job, extension: Extension, index: int, samples: Sequence[Sample]) -> Review | None:
    """Compares an old shard with its samples as they are listed now. None if it should follow them instead."""
    part, task = extension.part, extension.tasks[index]
    inputs = [batch["input"] for batch in batches(part) for _ in range(batch["shards"])]
    same_input = inputs[index] == job.input
    if same_input and not job.append:
        return None
    if len(samples) == task.counts.listed and all(sample.extra == UNCHANGED for sample in samples):
        return Review([], None)
    listed = {
        sample.key: sample for sample in sorted(samples, key=lambda sample: sample.split != part.split)
    }  # other splits last
    changes, withdrawn = [], set()
    for key, path, stamp, written in history.read_members(job.output, task):
        sample = listed.get(key)
        if sample is None and written:
            changes.append(note("changed", path, "vanished", "it is not in the input; its record stays"))
        elif sample is None:
            withdrawn |= {key} if same_input else set()
        elif sample.split != part.split:
            changes.append(note("changed", path, "changed", f"it is now in {sample.split}; it stays in {part.split}"))
        elif sample.extra != UNCHANGED and history.stamp(sample) != stamp:
            if written:
                detail = "its size, time or labels differ; its record stays as it was"
                changes.append(note("changed", sample.location, "changed", detail))
            elif job.append:
                withdrawn.add(key)
    # A plain run over another input must not drop what an earlier input brought.
    if not job.append and not any(change["reason"] == "vanished" for change in changes):
        return None
    if not withdrawn:
        return Review(changes, None)
    notes = [line for line in history.read_notes(job.output, task) if line.get("key") not in withdrawn]
    counts = replace(task.counts, rejected=task.counts.rejected - len(withdrawn))
    return Review(changes, (replace(task, counts=counts), notes))


def with_history(job: Job, catalog: "Catalog", part: Part) -> Part:
    """Records in the part's info what a later append needs, and which run added which shards."""
    if catalog.hidden_inputs and not job.why_no_append():
        part = replace(part, info=part.info | {_HIDDEN_INPUTS: catalog.hidden_inputs})
    extension = catalog.splits[part.split].extension
    if extension is None:
        # A new split has ordinary names, but a plain rerun must keep the ids that it gave to new classes.
        return replace(part, info=part.info | {BATCHES: batches(part)}) if job.append and catalog.earlier else part
    earlier = extension.part
    added = len(part.shards) - len(earlier.shards)
    if not added and BATCHES not in earlier.info:
        return replace(part, input=earlier.input)
    grown = batches(earlier) + ([{"input": job.input, "shards": added}] if added else [])
    return replace(part, info=part.info | {BATCHES: grown} | ({"appended": True} if len(grown) > 1 else {}))


def check_can_extend(job: Job, catalog: "Catalog", split: str) -> None:
    """New records must be of the kind that the old ones are."""
    entry = catalog.splits[split]
    if entry.extension is None:
        return
    part = entry.extension.part
    rebuild = "Run with --overwrite, and not --append, to rebuild it."
    if any(task.counts.skipped or len(task.shards) > 1 for task in entry.extension.tasks):
        raise ShardsmithError(f"{job.output} does not say what became of each sample of {part.name}. {rebuild}")
    if not job.append and all(batch["input"] == job.input for batch in batches(part)):
        return  # every shard follows the input, and is written again if need be
    schema = job.schema(split, catalog)
    if schema != part.schema:
        old, new = part.schema.fields, schema.fields
        fields = ", ".join(sorted(name for name in {*old, *new} if old.get(name) != new.get(name)))
        raise ShardsmithError(f"New records would differ from {part.name} of {job.output} in {fields}. {rebuild}")
    if part.info.get(_HIDDEN_INPUTS) != catalog.hidden_inputs:
        raise ShardsmithError(
            f"A model or another file that shapes the records has changed since {part.name} of {job.output} "
            f"was written. {rebuild}"
        )


def check_not_overtaken(job: Job, catalog: "Catalog", parts: Sequence[Part], current: Manifest) -> None:
    """Raises if committing would drop what another run has added since this one looked."""
    for part in parts:
        now, earlier = current.parts.get(part.name), catalog.earlier.get(part.split)
        if now is None or job.overwrite or now.tasks in (part.tasks, earlier and earlier.tasks):
            continue
        if job.append or earlier or (BATCHES in now.info and not job.why_no_append()):
            raise overtaken(job)


def overtaken(job: Job) -> ShardsmithError:
    return ShardsmithError(f"Another run changed {job.output} while this one was writing. Run again.")
