"""Makes every decision that is taken once for the whole run, between listing and planning."""

import importlib.metadata
import itertools
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from shardsmith.common.alerts import warn
from shardsmith.common.hashing import digest
from shardsmith.common.names import split_order
from shardsmith.common.text import counted
from shardsmith.core.catalog import Catalog, Census, Reconciled, SplitEntry
from shardsmith.core.exclusions import exclusions_in
from shardsmith.core.recipe import Recipe
from shardsmith.dataset.exclusions import Exclusions
from shardsmith.dataset.manifest import Counts, Manifest, Part
from shardsmith.engine import appending, origins, replacing, survey
from shardsmith.engine.history import History
from shardsmith.engine.summary import unread_lines
from shardsmith.errors import ShardsmithError
from shardsmith.formats.text_files import NOT_UNICODE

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
    recipe: Recipe, census: Census, history: History | None = None, reconciled: Reconciled | None = None
) -> Catalog:
    """Makes the run's Catalog. The listing was made against the `history`, and `reconciled` with it."""
    history = history or History()
    earlier = history.parts
    for sentence in census.understood:
        logger.info("%s", sentence)
    if undecoded := census.some_rejection.get(NOT_UNICODE):
        raise ShardsmithError(f"{undecoded.path}: {undecoded.detail}.")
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
        _check_output(recipe, census, found)
    except ShardsmithError as refusal:
        if not recipe.options.plan or earlier:
            raise
        warn("The run itself would stop. %s", refusal)

    taken = taken_class_ids(recipe, names, found.manifest)
    spellings = recipe.respell(census, taken) if recipe.respell else {}
    census.respell(spellings)
    classes = _number_classes(recipe, census, taken, earlier)
    hidden_inputs = recipe.encoder.hidden_inputs(census)
    catalog = Catalog(
        splits={split: _split_entry(recipe, census, split, hidden_inputs, found) for split in names},
        classes={name: label for name, label in classes.items() if name in taken or name not in spellings},
        census=census,
        earlier=earlier,
        hidden_inputs=None if hidden_inputs is None else digest(hidden_inputs),
        reconciled=reconciled or Reconciled(),
        spellings=spellings,
        excluded=_excluded(recipe, census, history),
    )
    for split in names:
        appending.check_can_extend(recipe, catalog, split)
    _warn_of_shards(recipe, catalog)
    for check in recipe.checks:
        check.before(catalog)
    return catalog


def _check_output(recipe: Recipe, census: Census, found: survey.Survey) -> None:
    replacing.check_held_out(recipe, census, found.manifest)
    survey.check_settings(recipe, census.splits, found.manifest)
    survey.check_foreign_files(recipe, census.splits, found)


def _excluded(recipe: Recipe, census: Census, history: History) -> dict[str, Exclusions]:
    """Gives what each split is to remember. The first takes over from any that the run does not write."""
    splits = census.splits
    paths: dict[str, dict[str, int | None]] = {split: {} for split in splits}
    for split, earlier in history.excluded.items():
        paths.get(split, paths[splits[0]]).update(earlier.paths)
    for path, split, _, matches, size in exclusions_in(census):
        folders = {place: None for _, place in matches if place.endswith("/")}
        paths.get(split, paths[splits[0]]).update({path: size, **folders})
    datasets = sorted({dataset for step in recipe.whole_steps() for dataset in step.compares_with})
    return {split: Exclusions(own, datasets) for split, own in paths.items()}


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
        is_chosen=bool(recipe.chosen_splits) and _was_chosen(recipe, found.manifest.parts.get(part)),
    )


def _was_chosen(recipe: Recipe, part: Part | None) -> bool:
    """A part that a plain run of this input wrote stays one that such a run may remove."""
    return part is None or origins.is_chosen(part) or not origins.of_run(recipe).issuperset(origins.by_shard(part))


def _number_classes(
    recipe: Recipe, census: Census, taken: dict[str, int], earlier: Mapping[str, Part]
) -> dict[str, int]:
    kept = {name: label for part in earlier.values() for name, label in part.classes.items()}
    classes = recipe.numbering(census, taken)
    check_class_ids(recipe, classes, taken)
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


def _warn_of_shards(recipe: Recipe, catalog: Catalog) -> None:
    for split, entry in catalog.splits.items():
        if held := catalog.census.held[split]:
            logger.info("%s: %d samples are accounted for already, and %d are new.", entry.part, held, entry.samples)
        records, shards, _ = recipe.sharding.forecast(split, catalog)
        if shards and shards > records:
            warn("%s has %s for %d shards: some will be empty.", split, counted(records, "sample"), shards)
