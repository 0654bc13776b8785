"""Encodes a plan's samples into a TaskWriter, alone or in the place of some records of an old shard."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from shardsmith.core.encoding import without_pixels
from shardsmith.core.parts import ShardPlan, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Review
from shardsmith.dataset import integrity, sample_table
from shardsmith.dataset.edits import content_of
from shardsmith.dataset.manifest import Counts, Draft, Part, Task
from shardsmith.dataset.sample_table import Member
from shardsmith.engine import history
from shardsmith.engine.staging import TaskWriter
from shardsmith.errors import StorageError
from shardsmith.readers.payloads import Payloads
from shardsmith.samples import NewShard, Outcome, Record, Rejection, Sample, Skipped
from shardsmith.storage import links

Advance = Callable[[int], None]
_Numbered = tuple[int, NewShard | Outcome]  # with the place of its sample in the plan
_OUTAGE_FAILURES, _OUTAGE_SPAN = 90, 100


def write(
    recipe: Recipe, plan: ShardPlan, listed: Sequence[Sample], work: Work, writer: TaskWriter, advance: Advance
) -> None:
    """Writes all that a plan gives. `listed` are its samples as the listing had them, which a later run compares."""
    stamps = [] if recipe.sharding.why_no_append else history.stamps(listed)
    for number, event in _until_an_outage(_encode(recipe, plan, work, advance)):
        if isinstance(event, NewShard):
            writer.start_shard(event)
        elif number < len(stamps):
            add_stamped(writer, event, listed[number], stamps[number])
        else:
            writer.add(event)


def _until_an_outage(events: Iterable[_Numbered]) -> Iterator[_Numbered]:
    """A shard's samples are shuffled, so one dead host among others does not pass for an outage."""
    failed: deque[int] = deque(maxlen=_OUTAGE_FAILURES)
    for number, event in events:
        if isinstance(event, Rejection) and event.reason == links.UNREACHABLE:
            failed.append(number)
            if len(failed) == _OUTAGE_FAILURES and number - failed[0] < _OUTAGE_SPAN:
                raise StorageError(
                    f"Nearly every download fails, such as {event.path} ({event.detail}). Check the network and the "
                    "server, and run again: finished shards are kept."
                )
        yield number, event


def outcomes_by_sample(recipe: Recipe, plan: ShardPlan, work: Work) -> Iterator[list[Outcome]]:
    events = _encode(recipe, plan, work, lambda _: None)
    outcomes = ((number, event) for number, event in events if not isinstance(event, NewShard))
    return ([outcome for _, outcome in own] for _, own in itertools.groupby(outcomes, lambda each: each[0]))


def rewrite(
    recipe: Recipe,
    old: tuple[Part, Task, Sequence[Member]],
    review: Review,
    plan: ShardPlan,
    listed: Sequence[Sample],
    work: Work,
    writer: TaskWriter,
    advance: Advance,
) -> list[int]:
    """Writes an old shard again with its corrections, and gives the members whose records came out otherwise.

    The other records are copied, since their sources may be gone.
    """
    part, task, members = old
    shard = task.shards[0]
    if (table := sample_table.read_file(Draft(recipe.output), task, shard)) is None:
        raise history.damaged(recipe.output, task)
    payloads = Payloads(recipe.output, replace(part, tasks=(task,))).read_run(0, shard.records)
    records = zip(payloads, table.splitlines(keepends=True), strict=True)
    outcomes = (each for each in _encode(recipe, plan, work, advance) if not isinstance(each[1], NewShard))
    corrections = itertools.groupby(outcomes, lambda each: each[0])

    writer.start_shard(NewShard(shard.name, shard.worker))
    _take_over(recipe.output, task, members, review, writer)
    corrected, changed = set(review.corrected), []
    for position, member in enumerate(members):
        before = list(itertools.islice(records, member.records))
        if position in corrected:
            number, events = next(corrections)
            after = []
            for _, outcome in events:
                assert not isinstance(outcome, NewShard)
                add_stamped(writer, outcome, listed[number])
                after += [outcome.payload] if isinstance(outcome, Record) else []
            if after != [payload for payload, _ in before]:
                changed.append(position)
        elif position not in review.removed:
            for payload, line in before:
                writer.append(payload, line, task.fields)
    return changed


def _take_over(dataset: str, task: Task, members: Sequence[Member], review: Review, writer: TaskWriter) -> None:
    """Gives the writer the old task's counts and notes, less those of the samples that are corrected or removed."""
    leaving = [members[position] for position in {*review.corrected, *review.removed, *review.withdrawn}]
    paths, keys = {each.row.path for each in leaving if each.records}, {each.row.key for each in leaving}
    notes = [
        line
        for line in integrity.read_notes(dataset, task) or ()
        if (line["key"] not in keys if "key" in line else line["path"] not in paths)
    ]
    kinds, tallies = Counter(line["kind"] for line in notes), Counter(task.tallies)
    for row in (row for member in leaving for row in member.rows):
        tallies.subtract(row.tallies)
    written = task.counts.written - sum(bool(each.records) for each in leaving)
    counts = Counts(written, kinds["rejected"], kinds["skipped"], 0, kinds["repaired"])
    writer.take_over(counts, +tallies, notes, task.fields)


def _encode(recipe: Recipe, plan: ShardPlan, work: Work, advance: Advance) -> Iterator[_Numbered]:
    samples, done, last_key = len(plan.samples), 0, None
    assert work.run_plan
    outcomes = recipe.fitted_encoder(work.run_plan).encode(plan, work)
    if work.run_plan.removed:
        outcomes = _without_removed(outcomes, work.run_plan.removed)
    for event in recipe.sharding.divide(plan, outcomes):
        if not isinstance(event, NewShard):
            key = event.sample.key if isinstance(event, Record) else None
            is_further = isinstance(event, Record) and not event.inputs and key == last_key
            done, last_key = done + (not is_further), key
            advance(not is_further and done <= samples)  # a video is one sample and many records
        yield done - 1, event
    if (recipe.sharding.cut or not recipe.sharding.why_no_append) and done != samples:
        raise RuntimeError(f"{recipe.job} gave {done} outcomes for the {samples} samples of {plan.name}")
    advance(max(0, samples - done))


def _without_removed(outcomes: Iterable[NewShard | Outcome], removed: Collection[str]) -> Iterator[NewShard | Outcome]:
    is_removed = False
    for outcome in outcomes:
        if isinstance(outcome, Record) and outcome.inputs:  # the first of its sample's
            row = without_pixels(outcome).row or {}
            if is_removed := content_of(row.get("source_sha256") or row.get("sha256", "")) in removed:
                yield Skipped(outcome.inputs)
        if not (is_removed and isinstance(outcome, Record)):
            yield outcome


def add_stamped(writer: TaskWriter, outcome: Outcome, sample: Sample, stamp: str = "") -> None:
    """Adds an outcome with what a later run needs to know the sample again, and to see whether it has changed."""
    stamp = stamp or history.stamps([sample])[0]
    if isinstance(outcome, Record):
        writer.add(outcome, stamp)
        return
    writer.add(outcome)
    if isinstance(outcome, Rejection) and outcome.reason in links.RETRIED:
        stamp = outcome.reason  # which an append takes for a change, and so tries again
    if isinstance(outcome, Skipped):
        writer.notes.append({"kind": "skipped", "path": sample.location})
    writer.notes[-1].update(key=sample.key, stamp=stamp, ctime=sample_table.ctime_of(sample.files))
