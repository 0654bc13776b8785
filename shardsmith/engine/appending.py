"""Adding shards to a part without touching those it has. docs/appending.md gives the rules."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shardsmith.core.catalog import Catalog
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Sample
from shardsmith.dataset.manifest import BATCHES, Manifest, Part, Task
from shardsmith.engine import history
from shardsmith.engine.history import UNCHANGED
from shardsmith.engine.staging import note
from shardsmith.errors import ShardsmithError

Note = dict[str, str]

_HIDDEN_INPUTS = "hidden_inputs"  # in a part's info


class Review(NamedTuple):
    """What became of the sources of a shard that stays as it is."""

    changes: list[Note]
    amended: tuple[Task, list[Note]] | None  # with its notes, if some of its rejections no longer stand


def review(recipe: Recipe, part: Part, index: int, samples: Sequence[Sample]) -> Review | None:
    """Compares an old shard with its samples as they are listed now. None if it should follow them instead."""
    task = part.shard_tasks[index]
    inputs = [batch["input"] for batch in part.batches for _ in range(batch["shards"])]
    same_input = inputs[index] == recipe.input
    if same_input and not recipe.options.append:
        return None
    if len(samples) == task.counts.listed and all(sample.extra == UNCHANGED for sample in samples):
        return Review([], None)
    listed = {
        sample.key: sample for sample in sorted(samples, key=lambda sample: sample.split != part.split)
    }  # other splits last
    changes, withdrawn = [], set()
    for key, path, stamp, written in history.read_members(recipe.output, task):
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
            elif recipe.options.append:
                withdrawn.add(key)
    # A plain run over another input must not drop what an earlier input brought.
    if not recipe.options.append and not any(change["reason"] == "vanished" for change in changes):
        return None
    if not withdrawn:
        return Review(changes, None)
    notes = [line for line in history.read_notes(recipe.output, task) if line.get("key") not in withdrawn]
    counts = replace(task.counts, rejected=task.counts.rejected - len(withdrawn))
    return Review(changes, (replace(task, counts=counts), notes))


def with_history(recipe: Recipe, catalog: Catalog, part: Part) -> Part:
    """Records in the part's info what a later append needs, and which run added which shards."""
    if catalog.hidden_inputs and not recipe.sharding.why_no_append:
        part = replace(part, info=part.info | {_HIDDEN_INPUTS: catalog.hidden_inputs})
    if (earlier := catalog.earlier.get(part.split)) is None:
        # A new split has ordinary names, but a plain rerun must keep the ids that it gave to new classes.
        return (
            replace(part, info=part.info | {BATCHES: part.batches})
            if recipe.options.append and catalog.earlier
            else part
        )
    added = len(part.shards) - len(earlier.shards)
    if not added and BATCHES not in earlier.info:
        return replace(part, input=earlier.input)
    grown = earlier.batches + ([{"input": recipe.input, "shards": added}] if added else [])
    return replace(part, info=part.info | {BATCHES: grown} | ({"appended": True} if len(grown) > 1 else {}))


def check_can_extend(recipe: Recipe, catalog: Catalog, split: str) -> None:
    """New records must be of the kind that the old ones are."""
    if (part := catalog.earlier.get(split)) is None:
        return
    rebuild = "Run with --overwrite, and not --append, to rebuild it."
    if any(task.counts.skipped or len(task.shards) > 1 for task in part.shard_tasks):
        raise ShardsmithError(f"{recipe.output} does not say what became of each sample of {part.name}. {rebuild}")
    if not recipe.options.append and all(batch["input"] == recipe.input for batch in part.batches):
        return  # every shard follows the input, and is written again if need be
    schema = recipe.encoder.describe(split, catalog).schema
    if schema != part.schema:
        old, new = part.schema.fields, schema.fields
        fields = ", ".join(sorted(name for name in {*old, *new} if old.get(name) != new.get(name)))
        raise ShardsmithError(f"New records would differ from {part.name} of {recipe.output} in {fields}. {rebuild}")
    if part.info.get(_HIDDEN_INPUTS) != catalog.hidden_inputs:
        raise ShardsmithError(
            f"A model or another file that shapes the records has changed since {part.name} of {recipe.output} "
            f"was written. {rebuild}"
        )


def check_not_overtaken(recipe: Recipe, catalog: Catalog, parts: Sequence[Part], current: Manifest) -> None:
    """Raises if committing would drop what another run has added since this one looked."""
    for part in parts:
        now, earlier = current.parts.get(part.name), catalog.earlier.get(part.split)
        if now is None or recipe.options.overwrite or now.tasks in (part.tasks, earlier and earlier.tasks):
            continue
        if recipe.options.append or earlier or (BATCHES in now.info and not recipe.sharding.why_no_append):
            raise overtaken(recipe)


def overtaken(recipe: Recipe) -> ShardsmithError:
    return ShardsmithError(f"Another run changed {recipe.output} while this one was writing. Run again.")
