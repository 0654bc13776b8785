"""Finds what a run takes away from the parts that it replaces, so that it can be said, or refused."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import same_split, split_in_name, split_named
from shardsmith.common.text import counted
from shardsmith.core.recipe import Recipe
from shardsmith.dataset.draft import Draft
from shardsmith.dataset.manifest import ANNOTATIONS, Manifest, Part, Task
from shardsmith.engine import traces
from shardsmith.engine.history import fixed_start
from shardsmith.engine.traces import Losses
from shardsmith.errors import ShardsmithError

logger = logging.getLogger(__name__)

_IDS_SHOWN = 3


class Differences(NamedTuple):
    remarks: Sequence[str] = ()
    warnings: Sequence[str] = ()


def check_split_in_name(recipe: Recipe, splits: Sequence[str], current: Manifest) -> None:
    """Stops `--input data/valid` from becoming the `train` that came from `data/train`."""
    has_own_splits = len(splits) > 1 and not recipe.settings(splits[0]).get("splits")
    if not recipe.guesses_split or recipe.options.overwrite or has_own_splits:
        return
    for part in filter(None, (current.parts.get(recipe.part_name(split)) for split in splits)):
        origins = {recipe.input: [batch["input"] for batch in part.batches]}
        if recipe.annotations:  # the first release did not keep their path
            unknown = recipe.annotations if part.input == recipe.input else part.input
            origins[recipe.annotations] = [part.info.get(ANNOTATIONS, unknown)]
        for path, earlier in origins.items():
            named = path not in earlier and _split_in_path(path, earlier[0])
            if not named or same_split(named, part.split):
                continue
            problem = f"{path} is named like the split {named}, but this run would put it into {part.name}"
            if not recipe.options.append:
                raise ShardsmithError(
                    f"{problem}, in place of what came from {earlier[0]}. Give --split {named} to keep both, or "
                    f"--overwrite to replace {part.name}."
                )
            logger.warning("%s. If that is not meant, stop it and give --split %s.", problem, named)


def _split_in_path(path: str, earlier: str) -> str | None:
    """Gives the split that an input's name speaks of, or else the folder above it.

    That folder counts only if it is called just that, as in `valid/images`, and the earlier input's is not.
    """
    folder, earlier_folder = (storage.parent(fixed_start(each)).rpartition("/")[2] for each in (path, earlier))
    return split_in_name(fixed_start(path)) or (split_named(folder) if folder != earlier_folder else None)


def after_run(recipe: Recipe, before: Manifest, parts: Sequence[Part], draft: Draft) -> Differences:
    """Says how the new parts differ from the old. It compares only the shards that changed, so a rerun pays nothing."""
    old = {part.split: before.parts[part.name] for part in parts if part.name in before.parts}
    new = {part.split: part for part in parts}
    losses = {}
    if gone := list(_tasks_not_in(old, new)):
        now = traces.of_tasks(draft, _tasks_not_in(new, old))
        losses = traces.compare(traces.of_tasks(Draft(recipe.output, before, {}), gone), now)
    records = {split: part.records for split, part in new.items()}
    remarks = [line for split, part in old.items() for line in _other_code(recipe, part, new[split])]
    return Differences(remarks, list(warnings(recipe, old, losses, records, parts[0].classes)))


def _tasks_not_in(parts: Mapping[str, Part], others: Mapping[str, Part]) -> Iterator[tuple[str, Task]]:
    for split, part in parts.items():
        same = {(shard.name, shard.digest) for shard in others[split].shards} if split in others else set()
        for task in part.shard_tasks:
            if any((shard.name, shard.digest) not in same for shard in task.shards):
                yield split, task


def _other_code(recipe: Recipe, old: Part, new: Part) -> Iterator[str]:
    """Tells of the shards that this release, or a job's changed code, has corrected."""
    differing = [task for _, task in _tasks_not_in({"": old}, {"": new}) if task.code != recipe.code]
    if differing and not recipe.options.overwrite:
        shards = counted(sum(len(task.shards) for task in differing), "shard")
        yield f"{old.name} was written by an earlier release or other code, so it was converted again: {shards} changed"


def warnings(
    recipe: Recipe,
    old: Mapping[str, Part],
    losses: Mapping[str, Losses],
    records: Mapping[str, int],
    classes: Mapping[str, int],
) -> Iterator[str]:
    """Words the losses for a run or a plan. `records` are what each split comes to, where that is known."""
    append = "" if recipe.sharding.why_no_append else "--append or "
    lose, move = ("would lose", "would move") if recipe.options.plan else ("lost", "moved")
    for split, part in old.items():
        lost = losses.get(split, Losses())
        # A sample can also come to fewer records than it did.
        if dropped := max(lost.dropped, part.records - lost.moved - records.get(split, part.records)):
            example = f", such as that of {lost.some_dropped}" if lost.dropped else ""
            yield (
                f"{part.name} {lose} {dropped:,} of its {counted(part.records, 'record')}{example}. To keep what a "
                f"dataset has, use {append}another --output."
            )
        if lost.moved:
            yield (
                f"{counted(lost.moved, 'sample')} {move} from {part.name} to another split, such as {lost.some_moved}. "
                f"To keep samples in their splits, use {append}the earlier splits."
            )
    ids = {name: label for part in old.values() for name, label in part.classes.items()}
    moved = [f"{name} from {was} to {classes[name]}" for name, was in ids.items() if classes.get(name, was) != was]
    if moved:
        shown = ", ".join(moved[:_IDS_SHOWN] + ["..."] * (len(moved) > _IDS_SHOWN))
        advice = f"To keep the ids, use {append}a class list in the earlier order."
        yield f"{counted(len(moved), 'class id')} {move}: {shown}. {advice}"
