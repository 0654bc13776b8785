"""Reads what the output says of earlier runs: which parts keep their shards, and what stays excluded."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shardsmith import storage
from shardsmith.common.hashing import spell_each, unnamed
from shardsmith.core.parts import Step, WholeStep
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import edits, exclusions, manifest
from shardsmith.dataset.edits import Edit
from shardsmith.dataset.exclusions import Exclusions
from shardsmith.dataset.manifest import BATCHES, Draft, Part, Task
from shardsmith.dataset.sample_table import Row, ctime_of
from shardsmith.engine import journal, origins
from shardsmith.errors import ShardsmithError
from shardsmith.samples import Sample


@dataclass(frozen=True)
class History:
    parts: Mapping[str, Part] = field(default_factory=dict)  # by split, those whose samples stay in their shards
    places_samples: bool = True  # if not, every sample is listed as a new one
    excluded: Mapping[str, Exclusions] = field(default_factory=dict)  # by split
    steps: Sequence[Step] = ()  # that leave those out again
    edits: Sequence[Edit] = ()
    edits_digest: str | None = None

    def applied_to(self, recipe: Recipe) -> Recipe:
        """Gives the recipe with the steps that earlier runs have left it, before any that divide or dedupe."""
        if not self.steps:
            return recipe
        steps = sorted([*recipe.steps, *self.steps], key=lambda step: _turn(step, self.steps))
        return replace(recipe, steps=steps)

    def needs_table(self, recipe: Recipe) -> bool:
        """Says whether samples must wait until all are listed. Takes what `applied_to` gives."""
        return bool(recipe.whole_steps() or (self.parts and self.places_samples))


def _turn(step: Step, recalled: Sequence[Step]) -> int:
    return 1 if step in recalled else 2 if isinstance(step, WholeStep) else 0


def read_history(recipe: Recipe, places_samples: bool = True) -> History:
    """Finishes any pending commit first, unless the run must not write."""
    options = recipe.options
    if recipe.output and recipe.publishes:
        if recipe.store.IS_SERVICE:  # a disk fails at the first write, a bucket only at the commit
            storage.check_output(recipe.output)
        journal.finish_pending(recipe.output, options.syncs)
    if not options.writes:
        return History()
    current = manifest.read_current(recipe.output)
    edited = History(edits=edits.read(Draft(recipe.output, current)), edits_digest=edits.digest_of(current))
    if options.overwrite:
        return edited
    parts = [part for part in current.parts.values() if origins.is_like_ours(recipe, part)]
    can_grow = not recipe.sharding.why_no_append
    growing = {part.split: part for part in parts if can_grow and (options.append or BATCHES in part.info)}
    history = replace(edited, parts=growing, places_samples=places_samples)
    if not recipe.recall:
        return history
    wanted = [part for part in parts if part.split in (recipe.chosen_splits or [part.split])]
    excluded = {part.split: exclusions.read(recipe.output, part) for part in wanted}
    return replace(history, excluded=excluded, steps=recipe.recall(exclusions.merged(*excluded.values())))


def stamps(samples: Sequence[Sample]) -> list[str]:
    """Gives each a digest that differs when its files or annotations do, but not when its folder is moved."""
    states = (
        ([(file.size, file.version) for file in each.files], each.classes, unnamed(each.details)) for each in samples
    )
    return [hashlib.blake2b(text.encode(), digest_size=6).hexdigest() for text in spell_each(states)]


def rows_of(samples: Sequence[Sample]) -> list[Row]:
    """Gives as much of each one's row in the table of samples as is known before it is read."""

    def row(sample: Sample, stamp: str) -> Row:
        size, version = sample.files[0][1:3] if sample.files else (None, None)
        return Row(sample.key, sample.location, size, version, ctime_of(sample.files), group=sample.group, stamp=stamp)

    return list(map(row, samples, stamps(samples)))


def damaged(dataset: str, task: Task) -> ShardsmithError:
    return ShardsmithError(
        f"{storage.join(dataset, task.shards[0].name)}, or a file of it in {manifest.META}, is missing or damaged. "
        "To mend it, run without --append on the input that it came from, or rebuild all with --overwrite."
    )
