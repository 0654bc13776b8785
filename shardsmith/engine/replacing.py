"""Finds what a run takes away from the parts that are there, so that it can be said, or refused."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.names import same_split, split_in_name, split_named
from shardsmith.common.text import counted
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.splitting import is_held_out, is_training
from shardsmith.core.statistics import InputStats, ListingStats
from shardsmith.dataset import upgrades
from shardsmith.dataset.manifest import ANNOTATIONS, Draft, Manifest, Part, Task
from shardsmith.engine import origins
from shardsmith.errors import ShardsmithError

if TYPE_CHECKING:
    from shardsmith.engine.losses import Losses, SampleList

_IDS_SHOWN = 3


class Differences(NamedTuple):
    remarks: Sequence[str] = ()
    stale: Sequence[str] = ()  # the names of the parts that go


def check_held_out(recipe: Recipe, stats: ListingStats, current: Manifest) -> None:
    """Stops a run that has no `--split` from putting into train what is meant to be held out."""
    if not recipe.guesses_split or recipe.options.overwrite or not stats[InputStats].is_undivided:
        return
    for part in _written_as_held_out(recipe, stats.splits, current):
        raise ShardsmithError(
            f"{recipe.output} has {recipe.input} as {part.name}, and this run would train on it. Give --split "
            f"{part.split} again, or --overwrite to do without {part.name}."
        )
    for part in filter(None, (current.parts.get(recipe.part_name(split)) for split in stats.splits)):
        earlier = {recipe.input: [batch["input"] for batch in part.batches]}
        if recipe.annotations:  # format version 1 does not keep their path
            unknown = recipe.annotations if part.input == recipe.input else part.input
            earlier[recipe.annotations] = [part.info.get(ANNOTATIONS, unknown)]
        for path, paths in earlier.items():
            if path not in paths:
                _check_names(recipe, part, path, paths[0])


def _written_as_held_out(recipe: Recipe, splits: Collection[str], current: Manifest) -> list[Part]:
    """Gives the held-out parts that `--split` has made of this very input."""
    own = origins.of_run(recipe)
    parts = [part for part in current.parts.values() if origins.is_like_ours(recipe, part)]
    parts = [part for part in parts if own.issuperset(origins.by_shard(part))]
    held_out = (part for part in parts if is_held_out(part.split) and not part.settings.get("splits"))
    is_alone = len(parts) == 1  # which tells where an earlier release did not note the flag
    return [part for part in held_out if part.split not in splits and (is_alone or upgrades.is_chosen(part))]


def _check_names(recipe: Recipe, part: Part, path: str, earlier: str) -> None:
    named, before = _split_in_path(path, earlier), _split_in_path(earlier, path)
    if named and not same_split(named, part.split) and not (is_training(named) and part.settings.get("splits")):
        fix = (
            f", or --split {part.split} if that is meant"
            if recipe.options.append
            else f" to keep both, or --overwrite to replace {part.name}"
        )
        raise ShardsmithError(
            f"{path} is named like the split {named}, but this run would put it into {part.name}, which came from "
            f"{earlier}. Give --split {named}{fix}."
        )
    if recipe.options.append and named and before and is_training(named) and is_held_out(before):
        raise ShardsmithError(
            f"{part.name} of {recipe.output} came from {earlier}, which is named like the split {before}. Convert "
            f"that with --split {before} and this with --overwrite, or give --split {part.split} to train on both."
        )


def _split_in_path(path: str, other: str) -> str | None:
    """Gives the split that an input's name speaks of, or else the folder above it.

    That folder counts only if it is called just that, as in `valid/images`, and the other input's is not.
    """
    folder, other_folder = (storage.parent(origins.fixed_start(each)).rpartition("/")[2] for each in (path, other))
    return split_in_name(origins.fixed_start(path)) or (split_named(folder) if folder != other_folder else None)


def after_run(recipe: Recipe, run_plan: RunPlan, before: Manifest, parts: Sequence[Part], draft: Draft) -> Differences:
    """Says how the new parts differ from the old. Of one input it compares only the shards that changed."""
    new = {part.split: part for part in parts}
    old = {part.split: before.parts[part.name] for part in parts if part.name in before.parts}
    if recipe.options.append or not before.parts:
        return Differences()
    from shardsmith.engine import losses

    are_all_own = not gone_inputs(recipe, run_plan, before) and _are_own(recipe, old.values())
    replaced = list(_tasks_not_in(old, new if are_all_own else {}))
    now = losses.of_tasks(draft, _tasks_not_in(new, old if are_all_own else {}) if replaced or not are_all_own else ())
    stale = review(recipe, run_plan, before, replaced, now, {split: part.records for split, part in new.items()})
    return Differences([line for split, part in old.items() for line in _other_code(recipe, part, new[split])], stale)


def gone_inputs(recipe: Recipe, run_plan: RunPlan, before: Manifest) -> frozenset[str]:
    """Gives the inputs that no longer exist, of the parts that the run would replace or remove."""
    parts = (each for each in before.parts.values() if each.split in run_plan.splits or origins.may_go(recipe, each))
    return origins.gone((origin for part in parts for origin in origins.by_shard(part)), recipe)


def _are_own(recipe: Recipe, parts: Iterable[Part]) -> bool:
    return all(origins.of_run(recipe).issuperset(origins.by_shard(part)) for part in parts)


def review(
    recipe: Recipe,
    run_plan: RunPlan,
    before: Manifest,
    replaced: Sequence[tuple[Part, Task]],
    now: "SampleList",
    records: Mapping[str, int],
) -> list[str]:
    """Warns of what a run or a plan takes away, and gives the names of the stale parts.

    `now` are the samples that stand in the place of the `replaced` tasks, and `records` what each split comes to,
    where that is known. It raises if the records of another input would be dropped.
    """
    from shardsmith.engine import losses

    gone = gone_inputs(recipe, run_plan, before)
    unsure = [
        part for part in origins.stale_parts(recipe, run_plan.splits, before, gone) if not _are_own(recipe, [part])
    ]
    old = losses.of_tasks(Draft(recipe.output), [*replaced, *((part, task) for part in unsure for task in part.tasks)])
    lost, moved = losses.compare(old, now, origins.of_run(recipe), gone)
    parts = {split: part for split in run_plan.splits if (part := before.parts.get(recipe.part_name(split)))}
    for split, part in parts.items():
        is_foreign = not {*origins.of_run(recipe), *moved}.issuperset(origins.by_shard(part))
        if is_foreign and split not in run_plan.earlier and lost[split].some_dropped and not recipe.options.overwrite:
            raise _would_drop(recipe, part, lost[split])
    for split, part in parts.items():
        _warn_of_losses(recipe, part, lost[split], records.get(split, part.records))
    _warn_of_moved_ids(recipe, parts.values(), run_plan.classes)

    stale = origins.stale_parts(recipe, run_plan.splits, before, moved)
    if recipe.options.overwrite and recipe.guesses_split and run_plan.stats[InputStats].is_undivided:
        stale += [part for part in _written_as_held_out(recipe, run_plan.splits, before) if part not in stale]
    for part in stale:
        removed = "would be removed" if recipe.options.plan else "was removed"
        warn("This input no longer gives %s, so it %s, with %s.", part.name, removed, counted(part.records, "record"))
    return [part.name for part in stale]


def _would_drop(recipe: Recipe, part: Part, lost: "Losses") -> ShardsmithError:
    append = "" if recipe.sharding.why_no_append else "--append to add to them, "
    return ShardsmithError(
        f"{part.name} of {recipe.output} came from {origins.by_shard(part)[0]}, and this input lacks "
        f"{lost.dropped or 'some'} of its records, such as that of {lost.some_dropped}. "
        f"Give {append}--overwrite to replace them, or another --output."
    )


def _tasks_not_in(parts: Mapping[str, Part], others: Mapping[str, Part]) -> Iterator[tuple[Part, Task]]:
    for split, part in parts.items():
        same = {(shard.name, shard.digest) for shard in others[split].shards} if split in others else set()
        for task in part.shard_tasks:
            if any((shard.name, shard.digest) not in same for shard in task.shards):
                yield part, task


def _other_code(recipe: Recipe, old: Part, new: Part) -> Iterator[str]:
    """Yields a remark on the shards that changed only because the code did."""
    differing = [task for _, task in _tasks_not_in({"": old}, {"": new}) if task.code != recipe.code]
    if differing and not recipe.options.overwrite:
        shards = counted(sum(len(task.shards) for task in differing), "shard")
        yield f"{old.name} was written by an earlier release or other code, so it was converted again: {shards} changed"


def _warn_of_losses(recipe: Recipe, part: Part, lost: "Losses", records: int) -> None:
    append = "" if recipe.sharding.why_no_append else "--append or "
    lose, move = ("would lose", "would move") if recipe.options.plan else ("lost", "moved")
    # A sample can also come to fewer records than it did.
    if dropped := max(lost.dropped, part.records - lost.moved - records):
        example = f", such as that of {lost.some_dropped}" if lost.dropped else ""
        warn(
            f"{part.name} {lose} {dropped:,} of its {counted(part.records, 'record')}{example}. To keep what a "
            f"dataset has, use {append}another --output."
        )
    if lost.moved:
        warn(f"{counted(lost.moved, 'sample')} {move} from {part.name} to another split, such as {lost.some_moved}.")


def _warn_of_moved_ids(recipe: Recipe, old: Iterable[Part], classes: Mapping[str, int]) -> None:
    """Warns of classes whose ids have changed, which takes `--overwrite`."""
    ids = {name: label for part in old for name, label in part.classes.items()}
    moved = [f"{name} from {was} to {classes[name]}" for name, was in ids.items() if classes.get(name, was) != was]
    if moved:
        shown = ", ".join(moved[:_IDS_SHOWN]) + (", ..." if len(moved) > _IDS_SHOWN else "")
        move = "would move" if recipe.options.plan else "moved"
        warn(
            f"{counted(len(moved), 'class id')} {move}: {shown}. To keep the ids, give --classes in the earlier order."
        )
