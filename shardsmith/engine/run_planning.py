"""Makes every decision that is taken once for the whole run, between listing and planning."""

import importlib.metadata
import itertools
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress

import cloudpickle

from shardsmith.common.alerts import warn
from shardsmith.common.hashing import digest
from shardsmith.common.names import split_order
from shardsmith.common.text import counted
from shardsmith.core.parts import Encoder, Fitting
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Reconciled, RunPlan, SplitEntry
from shardsmith.core.statistics import Excluded, InputStats, ListingStats
from shardsmith.dataset import upgrades
from shardsmith.dataset.exclusions import Exclusions
from shardsmith.dataset.manifest import Counts, Manifest, Part
from shardsmith.engine import appending, origins, output_state, replacing
from shardsmith.engine.history import History
from shardsmith.engine.summary import unread_lines
from shardsmith.errors import ShardsmithError
from shardsmith.formats.text_files import NOT_UNICODE

logger = logging.getLogger(__name__)

_CODECS = ("simplejpeg", "pillow", "opencv-python-headless", "opencv-python", "OpenEXR", "tifffile", "isal")


def codec_versions() -> dict[str, str]:
    versions = {}
    for name in _CODECS:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def make_run_plan(
    recipe: Recipe, stats: ListingStats, history: History | None = None, reconciled: Reconciled | None = None
) -> RunPlan:
    """Makes the run's RunPlan. The listing was made against the `history`, and `reconciled` with it."""
    history = history or History()
    earlier = history.parts
    for sentence in stats.understood:
        logger.info("%s", sentence)
    if undecoded := stats.some_rejection.get(NOT_UNICODE):
        raise ShardsmithError(f"{undecoded.path}: {undecoded.detail}.")
    for step in recipe.steps:
        step.check(stats)
    if recipe.options.append and earlier and stats.noted and not stats.splits:
        stats.held[min(earlier, key=split_order)] = 0  # all were copies, and some part must account for them
    if not (names := stats.splits):
        raise nothing_to_write(recipe, stats)
    found = output_state.read(recipe, names) if recipe.options.writes else output_state.OutputState()
    if any(found.manifest.parts.get(part.name) != part for part in earlier.values()):
        raise appending.overtaken(recipe.output)
    try:
        _check_output(recipe, stats, found)
    except ShardsmithError as refusal:
        if not recipe.options.plan or earlier:
            raise
        warn("The run itself would stop. %s", refusal)

    taken = taken_class_ids(recipe, names, found.manifest)
    spellings = recipe.respell(stats, taken) if recipe.respell else {}
    stats.respell(spellings)
    classes = _number_classes(recipe, stats, taken, earlier)
    encoder = recipe.encoder.fit(_fitting(recipe, stats, earlier, found.manifest))
    for sentence in encoder.understood:
        logger.info("%s", sentence)
    run_plan = RunPlan(
        splits={split: _split_entry(recipe, stats, split, encoder, found) for split in names},
        classes={name: label for name, label in classes.items() if name in taken or name not in spellings},
        stats=stats,
        earlier=earlier,
        fitted=b"" if encoder is recipe.encoder else cloudpickle.dumps(encoder),
        reconciled=reconciled or Reconciled(),
        spellings=spellings,
        excluded=_excluded(recipe, stats, history),
        edits=history.edits_digest,
        removed=frozenset(
            edit.digest for edit in history.edits if edit.digest and not edit.labels and stats[InputStats].has_links
        ),
    )
    for split in names:
        appending.check_can_extend(recipe, run_plan, split)
    _warn_of_shards(recipe, run_plan)
    for check in recipe.checks:
        check.before(run_plan)
    return run_plan


def _fitting(recipe: Recipe, stats: ListingStats, earlier: Mapping[str, Part], current: Manifest) -> Fitting:
    others = [part for part in current.parts.values() if part.job == recipe.job and part.split not in stats.splits]
    return Fitting(stats, recipe.limits, list(earlier.values()), others, recipe.options.overwrite)


def _check_output(recipe: Recipe, stats: ListingStats, found: output_state.OutputState) -> None:
    replacing.check_held_out(recipe, stats, found.manifest)
    output_state.check_settings(recipe, stats.splits, found.manifest)
    output_state.check_foreign_files(recipe, stats.splits, found)


def _excluded(recipe: Recipe, stats: ListingStats, history: History) -> dict[str, Exclusions]:
    """Gives the exclusions to store with each split. The first split takes those of any that the run does not write."""
    splits = stats.splits
    paths: dict[str, dict[str, int | None]] = {split: {} for split in splits}
    for split, earlier in history.excluded.items():
        paths.get(split, paths[splits[0]]).update(earlier.paths)
    for path, split, _, matches, size in stats[Excluded].in_order():
        folders = {place: None for _, place in matches if place.endswith("/")}
        paths.get(split, paths[splits[0]]).update({path: size, **folders})
    datasets = sorted({dataset for step in recipe.whole_steps() for dataset in step.compares_with})
    return {split: Exclusions(own, datasets) for split, own in paths.items()}


def _split_entry(
    recipe: Recipe, stats: ListingStats, split: str, encoder: Encoder, found: output_state.OutputState
) -> SplitEntry:
    part = recipe.part_name(split)
    buckets = sorted((name, count) for (owner, name), count in stats.buckets.items() if owner == split)
    starts = [0, *itertools.accumulate(count for _, count in buckets)]
    settings = output_state.effective(recipe.settings(split))
    committed = {} if recipe.options.overwrite else output_state.committed_tasks(part, found)
    return SplitEntry(
        part=part,
        samples=starts[-1],
        estimated_bytes=round(stats.estimated_bytes[split] * encoder.growth),
        bucket_starts={name: start for (name, _), start in zip(buckets, starts, strict=False)},
        left_out=_left_out(stats, split, stats.splits),
        digest=digest(recipe.job, part, settings, encoder.fingerprint, codec_versions()),
        committed=committed,
        staged={} if recipe.options.plan else output_state.staged_tasks(part, recipe.code, found),
        is_whole=part in found.manifest.parts and len(committed) == len(found.manifest.parts[part].tasks),
        touched=found.touched(committed.values()),
        is_chosen=bool(recipe.chosen_splits) and _was_chosen(recipe, found.manifest.parts.get(part)),
    )


def _was_chosen(recipe: Recipe, part: Part | None) -> bool:
    """Says whether to mark the part as chosen by `--split`. One that a plain run of this input wrote is not."""
    return part is None or upgrades.is_chosen(part) or not origins.of_run(recipe).issuperset(origins.by_shard(part))


def _number_classes(
    recipe: Recipe, stats: ListingStats, taken: dict[str, int], earlier: Mapping[str, Part]
) -> dict[str, int]:
    kept = {name: label for part in earlier.values() for name, label in part.classes.items()}
    classes = recipe.numbering(stats, taken)
    check_class_ids(recipe, classes, taken)
    return dict(sorted((kept | classes).items(), key=lambda item: (item[1], item[0])))


def nothing_to_write(recipe: Recipe, stats: ListingStats) -> ShardsmithError:
    counters = {"rejected": stats.rejected, "skipped": stats.skipped, "ignored": stats.ignored}
    seen = ", ".join(f"{counter.total():,} {name}" for name, counter in counters.items() if counter.total())
    if stats.some_rejection:
        seen += "; one is {}: {}".format(*min(stats.some_rejection.values())[:3:2])
    if stats.noted:
        return ShardsmithError(f"Nothing is left of {recipe.input} without its copies of other images ({seen}).")
    seen = "; ".join(filter(None, [seen, *unread_lines(stats)]))
    return ShardsmithError(f"Found no images to convert in {recipe.input} ({seen or 'it is empty'}). Check --input.")


def _left_out(stats: ListingStats, split: str, splits: list[str]) -> Counts:
    """Counts what the listing left out. The first split also accounts for the files that are in none."""
    totals = {}
    for name in ("rejected", "skipped", "ignored"):
        counter = getattr(stats, name)
        strays = sum(count for owner, count in counter.items() if owner not in splits)
        totals[name] = counter[split] + (strays if split == splits[0] else 0)
    return Counts(**totals)


def taken_class_ids(recipe: Recipe, splits: Collection[str], current: Manifest) -> dict[str, int]:
    """Gives the ids that this job has given in the dataset. They move only with `--overwrite` of all that have them."""
    parts = [part for part in current.parts.values() if part.job == recipe.job]
    if recipe.options.overwrite:
        gone = {*map(recipe.part_name, splits), *(part.name for part in origins.stale_parts(recipe, splits, current))}
        parts = [part for part in parts if part.name not in gone]
    return {name: label for part in parts for name, label in part.classes.items()}


def check_class_ids(recipe: Recipe, classes: dict[str, int], taken: dict[str, int]) -> None:
    owners = {label: name for name, label in taken.items()}
    for name, label in classes.items():
        if taken.get(name, label) != label or (name not in taken and label in owners):
            other = name if name in taken else owners[label]
            raise ShardsmithError(
                f"This run gives class {name!r} the id {label}, but {recipe.output} already gives "
                f"{other!r} the id {taken[other]}. Use one class list that keeps the old ids, or convert all splits "
                "in one run with --overwrite."
            )


def _warn_of_shards(recipe: Recipe, run_plan: RunPlan) -> None:
    for split, entry in run_plan.splits.items():
        if held := run_plan.stats.held[split]:
            logger.info(
                "%s: %s, and %s accounted for already.", entry.part, counted(entry.samples, "new sample"), f"{held:,}"
            )
        records, shards, _ = recipe.sharding.forecast(split, run_plan)
        if shards and shards > records:
            warn("%s has %s for %d shards: some will be empty.", split, counted(records, "sample"), shards)
