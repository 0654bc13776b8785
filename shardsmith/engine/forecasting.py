"""Says, for `--plan`, what a run would write, and what it would take from the dataset that is there."""

from collections.abc import Iterable, Iterator, Sequence

from shardsmith.common import alerts
from shardsmith.core.catalog import Bucket, Catalog
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Counts, Part, Task
from shardsmith.engine import gates, planning, replacing, workload
from shardsmith.engine.planning import PackedPlan
from shardsmith.engine.summary import (
    PartSummary,
    Summary,
    all_warnings,
    cleaning_remarks,
    unread_lines,
)
from shardsmith.errors import ShardsmithError


def forecast(recipe: Recipe, catalog: Catalog, runs: Iterable[tuple[Bucket, bytes]]) -> Summary:
    parts = [
        PartSummary(entry.part, *recipe.sharding.forecast(split, catalog)) for split, entry in catalog.splits.items()
    ]
    counts = sum((entry.left_out + Counts(written=entry.samples) for entry in catalog.splits.values()), Counts())
    with alerts.gathering(logs_at_once=False) as warnings:
        remarks = _differences(recipe, catalog, runs)
        try:
            gates.check_splits(recipe, catalog, {split: _counts(catalog, split) for split in catalog.splits})
        except ShardsmithError as refusal:
            alerts.warn("The run itself would stop. %s", refusal)
    return Summary(
        recipe.output,
        "planned",
        tuple(parts),
        counts,
        len(catalog.classes),
        remarks=(*cleaning_remarks(recipe, catalog.census), *remarks, *unread_lines(catalog.census)),
        warnings=all_warnings(recipe, catalog.census, warnings),
        workload=workload.measure(catalog, runs),
    )


def _counts(catalog: Catalog, split: str) -> Counts:
    entry = catalog.splits[split]
    return entry.left_out + Counts(written=entry.samples + catalog.census.held[split])


def _differences(recipe: Recipe, catalog: Catalog, runs: Iterable[tuple[Bucket, bytes]]) -> list[str]:
    """Warns as the run would, and gives the remarks on the shards that are there."""
    if not (current := manifest.read_current(recipe.output)).parts or not recipe.options.writes:
        return []
    from shardsmith.engine import losses

    plans = planning.all_plans(recipe, catalog, runs)
    remarks, replaced = [], []
    for split in catalog.splits:
        if part := current.parts.get(recipe.part_name(split)):
            kept = set(_kept_fingerprints(recipe, catalog, part, plans[split]))
            changed = [task for task in part.shard_tasks if task.fingerprint not in kept]
            remarks.append(_shards_line(recipe, catalog, part, changed, plans[split]))
            replaced += [(part, task) for task in changed]
    if not recipe.options.append:
        listed = {
            split: (sample for plan in each for sample in plan.as_listed(catalog)) for split, each in plans.items()
        }
        now = losses.of_samples(listed if replaced or replacing.gone_inputs(recipe, catalog, current) else {})
        try:
            replacing.review(recipe, catalog, current, replaced, now, {})
        except ShardsmithError as refusal:
            alerts.warn("The run itself would stop. %s", refusal)
    return remarks


def _kept_fingerprints(recipe: Recipe, catalog: Catalog, part: Part, plans: Sequence[PackedPlan]) -> Iterator[str]:
    entry = catalog.splits[part.split]
    if recipe.sharding.cut:
        yield from entry.committed if all(plan.keep_committed for plan in plans) else ()
        return
    for plan in plans:
        if (review := catalog.reconciled.reviews.get((part.split, plan.position[1]))) is not None:
            if not review.rewrites:
                yield part.shard_tasks[plan.position[1]].fingerprint
        elif (task := entry.committed.get(planning.fingerprint(plan.unpack(catalog), entry.digest))) is not None:
            yield from [task.fingerprint] * planning.can_keep(recipe, task)


def _shards_line(
    recipe: Recipe, catalog: Catalog, part: Part, changed: Sequence[Task], plans: Sequence[PackedPlan]
) -> str:
    names = [shard.name for task in changed for shard in task.shards]
    line = f"of the shards that {part.name} has, {len(part.shards) - len(names):,} would be kept"
    if recipe.sharding.forecast(part.split, catalog).shards is None or recipe.sharding.cut:  # no names are known yet
        return f"{line} and {len(names):,} rewritten or removed"
    rewritten = len({plan.name for plan in plans}.intersection(names))
    return f"{line}, {rewritten:,} rewritten and {len(names) - rewritten:,} removed"
