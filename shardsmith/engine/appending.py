"""Adds shards to a part, and carries over the counts and logs of its old ones. docs/updates.md gives the rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.hashing import digest
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Review, RunPlan, SplitEntry
from shardsmith.dataset import integrity, sample_table
from shardsmith.dataset.manifest import BATCHES, Counts, Draft, Manifest, Note, Part, Task
from shardsmith.dataset.sample_table import Member
from shardsmith.engine import history
from shardsmith.engine.staging import note
from shardsmith.errors import ShardsmithError

_HIDDEN_INPUTS = "hidden_inputs"  # in a part's info


class Kept(NamedTuple):
    """Holds the log lines about the samples of a shard that is kept."""

    changes: list[Note]
    amended: tuple[Task, list[Note]] | None  # with its notes, if it accounts for fewer samples than it did


def members_of(recipe: Recipe, entry: SplitEntry, task: Task, review: Review) -> list[Member]:
    """Checks an old shard, and gives its members if its review speaks of any.

    Its records are read only if it was touched, or appends would be slow.
    """
    shard = task.shards[0]
    if task.fingerprint not in entry.committed or (
        shard.name in entry.touched and not integrity.has_digest(storage.join(recipe.output, shard.name), shard.digest)
    ):
        raise history.damaged(recipe.output, task)
    if (members := sample_table.read_members(Draft(recipe.output), task) if any(review) else []) is None:
        raise history.damaged(recipe.output, task)
    return members


def keep(recipe: Recipe, task: Task, members: Sequence[Member], review: Review) -> Kept:
    withdrawn = {members[at].row.key for at in review.withdrawn}
    return Kept(changes(members, review, ()), _without(recipe.output, task, withdrawn) if withdrawn else None)


def changes(members: Sequence[Member], review: Review, corrected: Iterable[int]) -> list[Note]:
    said = dict.fromkeys(review.vanished, ("vanished", "it is not in this run's input; its record stays"))
    said |= dict.fromkeys(corrected, ("changed", "its record was made again"))
    said |= dict.fromkeys(review.misplaced, ("held_out", "it is now in another split, but stays out of train"))
    said |= {at: ("changed", f"{why}; its record was taken out") for at, why in review.removed.items()}
    return [note("changed", members[at].row.path, *words) for at, words in sorted(said.items())]


def _without(dataset: str, task: Task, keys: set[str]) -> tuple[Task, list[Note]]:
    lines = integrity.read_notes(dataset, task) or []
    notes = [line for line in lines if line.get("key") not in keys]
    fewer = Counter(line["kind"] for line in lines if line.get("key") in keys)
    counts = task.counts + Counts(rejected=-fewer["rejected"], skipped=-fewer["skipped"])
    return replace(task, counts=counts).with_notes(notes), notes


def with_history(recipe: Recipe, run_plan: RunPlan, part: Part) -> Part:
    """Records in the part's info what a later append needs, and which run added which shards."""
    if (hidden_inputs := _hidden_inputs(recipe, run_plan)) and not recipe.sharding.why_no_append:
        part = replace(part, info=part.info | {_HIDDEN_INPUTS: hidden_inputs})
    if (earlier := run_plan.earlier.get(part.split)) is None:
        # A new split has ordinary names, but a plain rerun must keep the ids that it gave to new classes.
        return (
            replace(part, info=part.info | {BATCHES: part.batches})
            if recipe.options.append and run_plan.earlier
            else part
        )
    if _lists_none(run_plan, part.split):
        part = replace(part, schema=earlier.schema, info=earlier.info)
    moved = run_plan.reconciled.moved_inputs
    batches = [batch | {"input": recipe.input} if batch["input"] in moved else batch for batch in earlier.batches]
    added = len(part.shards) - len(earlier.shards)
    if not added and BATCHES not in earlier.info:
        return replace(part, input=batches[0]["input"])
    grown = batches + ([{"input": recipe.input, "shards": added}] if added else [])
    return replace(part, info=part.info | {BATCHES: grown} | ({"appended": True} if len(grown) > 1 else {}))


def check_can_extend(recipe: Recipe, run_plan: RunPlan, split: str) -> None:
    """Raises unless the split's part can be added to. New records must be of the kind that the old ones are."""
    if (part := run_plan.earlier.get(split)) is None or _lists_none(run_plan, split):
        return
    rebuild = "Run with --overwrite, and not --append, to rebuild it."
    if any((task.counts.skipped and not task.code) or len(task.shards) > 1 for task in part.shard_tasks):
        raise ShardsmithError(f"{recipe.output} does not say what became of each sample of {part.name}. {rebuild}")
    if all(owner != split for owner, _ in run_plan.reconciled.reviews):
        return  # every shard follows the input, and is written again if need be
    schema = recipe.fitted_encoder(run_plan).describe(split, run_plan).schema
    further = {name for task in part.tasks for name in task.fields}
    old, new = (
        {name: each.fields[name] for name in each.fields if name not in further} for each in (part.schema, schema)
    )
    if replace(schema, fields=new) != replace(part.schema, fields=old):
        fields = ", ".join(sorted(name for name in {*old, *new} if old.get(name) != new.get(name)))
        raise ShardsmithError(f"New records would differ from {part.name} of {recipe.output} in {fields}. {rebuild}")
    if part.info.get(_HIDDEN_INPUTS) != _hidden_inputs(recipe, run_plan):
        raise ShardsmithError(
            f"A model, a --map function or another file that shapes the records has changed since {part.name} of "
            f"{recipe.output} was written. {rebuild}"
        )


def _hidden_inputs(recipe: Recipe, run_plan: RunPlan) -> str | None:
    fingerprint = recipe.fitted_encoder(run_plan).fingerprint
    return None if fingerprint is None else digest(fingerprint)


def _lists_none(run_plan: RunPlan, split: str) -> bool:
    """Says whether the run lists no sample of the split, so that the encoder cannot describe its records."""
    return not (run_plan.splits[split].samples or run_plan.stats.held[split])


def check_not_overtaken(recipe: Recipe, run_plan: RunPlan, parts: Sequence[Part], current: Manifest) -> None:
    """Raises if committing would drop what another run has added since this one looked."""
    for part in parts:
        now, earlier = current.parts.get(part.name), run_plan.earlier.get(part.split)
        if now is None or recipe.options.overwrite or now.tasks in (part.tasks, earlier and earlier.tasks):
            continue
        if recipe.options.append or earlier or (BATCHES in now.info and not recipe.sharding.why_no_append):
            raise overtaken(recipe.output)


def overtaken(dataset: str) -> ShardsmithError:
    return ShardsmithError(f"Another run changed {dataset} while this one was writing. Run again.")
