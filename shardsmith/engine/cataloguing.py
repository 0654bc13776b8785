"""Makes every decision that is taken once for the whole run, between listing and planning."""

import importlib.metadata
import itertools
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardsmith.common.hashing import digest
from shardsmith.common.names import split_order
from shardsmith.common.text import counted
from shardsmith.core.catalog import Catalog, Census, Reconciled, SplitEntry
from shardsmith.core.recipe import Recipe
from shardsmith.dataset.manifest import ANNOTATIONS, Counts, Manifest, Part
from shardsmith.engine import appending, replacing, survey
from shardsmith.engine.summary import unread_lines
from shardsmith.errors import ShardsmithError

logger = logging.getLogger(__name__)

_FINGERPRINT_VERSION = 1  # to change it would convert every dataset again
_CODECS = ("simplejpeg", "pillow", "opencv-python-headless", "opencv-python", "OpenEXR", "tifffile", "isal")


def codec_versions() -> dict[str, str]:
    versions = {}
    for name in _CODECS:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def make_catalog(
    recipe: Recipe,
    census: Census,
    earlier: Mapping[str, Part] | None = None,
    reconciled: Reconciled | None = None,
    lists_input: bool = True,
) -> Catalog:
    """Makes the run's Catalog.

    `earlier` are the parts of the History that the listing was made against, and `reconciled` with.
    """
    earlier = earlier or {}
    for sentence in census.understood:
        logger.info("%s", sentence)
    for step in recipe.steps:
        step.check(census)
    if recipe.options.append and earlier and census.noted and not census.splits:
        census.held[min(earlier, key=split_order)] = 0  # all were copies, and some part must account for them
    if not (names := census.splits):
        raise nothing_to_write(recipe, census)

    found = survey.take_survey(recipe, names) if recipe.options.writes else survey.Survey()
    if any(found.manifest.parts.get(part.name) != part for part in earlier.values()):
        raise appending.overtaken(recipe)
    try:
        _check_output(recipe, names, found)
    except ShardsmithError as refusal:
        if not recipe.options.plan or earlier:
            raise
        logger.warning("The run itself would stop. %s", refusal)
    classes = _number_classes(recipe, census, taken_class_ids(recipe, names, found.manifest), earlier)

    hidden_inputs = recipe.encoder.hidden_inputs(census)
    catalog = Catalog(
        splits={split: _split_entry(recipe, census, split, hidden_inputs, found) for split in names},
        classes=classes,
        census=census,
        earlier=earlier,
        hidden_inputs=None if hidden_inputs is None else digest(hidden_inputs),
        reconciled=reconciled or Reconciled(),
        replaced={
            split: part
            for split in names
            if recipe.options.plan and (part := found.manifest.parts.get(recipe.part_name(split)))
        },
    )
    for split in names:
        appending.check_can_extend(recipe, catalog, split)
    _warn_of_shards(recipe, catalog)
    if lists_input:
        _warn_of_stale_parts(recipe, catalog, found.manifest)
    for check in recipe.checks:
        check.before(catalog)
    return catalog


def _check_output(recipe: Recipe, splits: list[str], found: survey.Survey) -> None:
    replacing.check_split_in_name(recipe, splits, found.manifest)
    for split in splits:
        survey.check_settings(recipe, split, found.manifest)
    survey.check_foreign_files(recipe, splits, found)


def _split_entry(recipe: Recipe, census: Census, split: str, hidden_inputs: Any, found: survey.Survey) -> SplitEntry:
    part = recipe.part_name(split)
    buckets = sorted((name, count) for (owner, name), count in census.buckets.items() if owner == split)
    starts = [0, *itertools.accumulate(count for _, count in buckets)]
    settings = survey.effective(recipe.settings(split))
    committed = {} if recipe.options.overwrite else survey.committed_tasks(part, found)
    return SplitEntry(
        part=part,
        samples=starts[-1],
        estimated_bytes=census.estimated_bytes[split],
        bucket_starts={name: start for (name, _), start in zip(buckets, starts, strict=False)},
        left_out=_left_out(census, split, census.splits),
        digest=digest(recipe.job, part, settings, hidden_inputs, _FINGERPRINT_VERSION, codec_versions()),
        committed=committed,
        staged={} if recipe.options.plan else survey.staged_tasks(part, recipe.code, found),
        is_whole=part in found.manifest.parts and len(committed) == len(found.manifest.parts[part].tasks),
        touched=found.touched(committed.values()),
    )


def _number_classes(
    recipe: Recipe, census: Census, taken: dict[str, int], earlier: Mapping[str, Part]
) -> dict[str, int]:
    kept = {name: label for part in earlier.values() for name, label in part.classes.items()}
    classes = recipe.numbering(census, taken | kept)
    check_class_ids(recipe, classes, taken | kept)
    return dict(sorted((kept | classes).items(), key=lambda item: (item[1], item[0])))


def nothing_to_write(recipe: Recipe, census: Census) -> ShardsmithError:
    counters = {"rejected": census.rejected, "skipped": census.skipped, "ignored": census.ignored}
    seen = ", ".join(f"{counter.total():,} {name}" for name, counter in counters.items() if counter.total())
    if census.some_rejection:
        seen += "; one is {}: {}".format(*min(census.some_rejection.values())[:3:2])
    if census.noted:
        return ShardsmithError(f"Nothing is left of {recipe.input} without its copies of other images ({seen}).")
    seen = "; ".join(filter(None, [seen, *unread_lines(census)]))
    return ShardsmithError(f"Found no images to convert in {recipe.input} ({seen or 'it is empty'}). Check --input.")


def _left_out(census: Census, split: str, splits: list[str]) -> Counts:
    """Counts what the listing left out. The first split also accounts for the files that are in none."""
    totals = {}
    for name in ("rejected", "skipped", "ignored"):
        counter = getattr(census, name)
        strays = sum(count for owner, count in counter.items() if owner not in splits)
        totals[name] = counter[split] + (strays if split == splits[0] else 0)
    return Counts(**totals)


def taken_class_ids(recipe: Recipe, splits: list[str], current: Manifest) -> dict[str, int]:
    """Gives the ids in the parts that this job wrote earlier and that this run leaves alone."""
    own = {recipe.part_name(split) for split in splits}
    others = [part for part in current.parts.values() if part.name not in own and part.job == recipe.job]
    return {name: label for part in others for name, label in part.classes.items()}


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


def _warn_of_shards(recipe: Recipe, catalog: Catalog) -> None:
    for split, entry in catalog.splits.items():
        if held := catalog.census.held[split]:
            logger.info("%s: %d samples are accounted for already, and %d are new.", entry.part, held, entry.samples)
        records, shards, _ = recipe.sharding.forecast(split, catalog)
        if shards and shards > records:
            logger.warning("%s has %s for %d shards: some will be empty.", split, counted(records, "sample"), shards)


def _warn_of_stale_parts(recipe: Recipe, catalog: Catalog, current: Manifest) -> None:
    for part in current.parts.values():
        origin = (part.job, part.input, part.info.get(ANNOTATIONS, recipe.annotations))
        if origin != (recipe.job, recipe.input, recipe.annotations) or part.split in catalog.splits:
            continue
        stays = f"Its shards stay in {recipe.output} as they are."
        if not catalog.census.skipped[part.split]:
            logger.warning("%s is no longer in the input, as this run reads it. %s", part.name, stays)
        elif recipe.guesses_split:  # so it was not `--split` that passed it over
            logger.warning("This run leaves out every sample of %s. %s", part.name, stays)
