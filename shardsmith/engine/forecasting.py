"""Says, for `--plan`, what a run would write, and what it would take from the dataset that is there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shardsmith.core.catalog import Bucket, Catalog
from shardsmith.core.recipe import Recipe
from shardsmith.dataset.draft import Draft
from shardsmith.dataset.manifest import Counts, Manifest, Part, Task
from shardsmith.engine import planning, replacing, traces, workload
from shardsmith.engine.planning import PackedPlan
from shardsmith.engine.summary import (
    PartSummary,
    Summary,
    cleaning_remarks,
    cleaning_warnings,
    rejection_warnings,
    unread_lines,
)


def forecast(recipe: Recipe, catalog: Catalog, runs: Iterable[tuple[Bucket, bytes]]) -> Summary:
    parts = [
        PartSummary(entry.part, *recipe.sharding.forecast(split, catalog)) for split, entry in catalog.splits.items()
    ]
    counts = sum((entry.left_out + Counts(written=entry.samples) for entry in catalog.splits.values()), Counts())
    remarks, warnings = _differences(recipe, catalog, runs) if catalog.replaced else replacing.Differences()
    return Summary(
        recipe.output,
        "planned",
        tuple(parts),
        counts,
        len(catalog.classes),
        remarks=(*cleaning_remarks(recipe, catalog.census), *remarks, *unread_lines(catalog.census)),
        warnings=(
            *cleaning_warnings(recipe, catalog.census),
            *warnings,
            *rejection_warnings(counts + Counts(written=catalog.census.held.total())),
        ),
        workload=workload.measure(catalog, runs),
    )


def _differences(recipe: Recipe, catalog: Catalog, runs: Iterable[tuple[Bucket, bytes]]) -> replacing.Differences:
    plans = _plans(recipe, catalog, runs)
    remarks, replaced = [], []
    for split, part in catalog.replaced.items():
        kept = set(_kept_fingerprints(recipe, catalog, part, plans[split]))
        changed = [task for task in part.shard_tasks if task.fingerprint not in kept]
        remarks.append(_shards_line(recipe, catalog, part, changed, plans[split]))
        replaced += [(split, task) for task in changed]
    old = traces.of_tasks(Draft(recipe.output, Manifest(), {}), replaced, by_content=False)
    samples = (sample for each in plans.values() for plan in each for sample in plan.unpack(catalog).samples)
    losses = traces.compare(old, map(traces.of_sample, samples)) if replaced else {}
    warnings = replacing.warnings(recipe, catalog.replaced, losses, {}, catalog.classes)
    return replacing.Differences(remarks, list(warnings))


def _plans(recipe: Recipe, catalog: Catalog, runs: Iterable[tuple[Bucket, bytes]]) -> Mapping[str, list[PackedPlan]]:
    buckets, shares, plans = defaultdict(list), defaultdict(list), defaultdict(list)
    for bucket, run in runs:
        buckets[bucket].append(run)
    arranged = (
        plan for bucket, each in buckets.items() for plan in planning.plan_bucket(recipe, bucket, each, catalog)
    )
    for share in (*arranged, *planning.kept_shards(catalog)):
        shares[share.split, share.position].append(share)
    for (split, _), each in shares.items():
        plans[split].append(planning.merge(each))
    return plans


def _kept_fingerprints(recipe: Recipe, catalog: Catalog, part: Part, plans: Sequence[PackedPlan]) -> Iterator[str]:
    entry = catalog.splits[part.split]
    if recipe.sharding.cut:
        yield from entry.committed if all(plan.keep_committed for plan in plans) else ()
        return
    for plan in plans:
        if (part.split, plan.position[1]) in catalog.reconciled.reviews:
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
