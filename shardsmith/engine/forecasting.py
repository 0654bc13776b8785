"""Says, for `--plan`, what a run would write, and what it would take from the dataset that is there."""

from collections.abc import Iterable, Iterator, Sequence

from shardsmith.common import alerts
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import Bucket
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Counts, Part, Task
from shardsmith.engine import gates, planning, replacing, workload
from shardsmith.engine.packing import Run
from shardsmith.engine.planning import PackedPlan
from shardsmith.engine.summary import PartSummary, Summary, all_warnings, cleaning_remarks, unread_lines
from shardsmith.errors import ShardsmithError


def forecast(recipe: Recipe, run_plan: RunPlan, runs: Iterable[tuple[Bucket, Run]]) -> Summary:
    parts = [
        PartSummary(entry.part, *recipe.sharding.forecast(split, run_plan)) for split, entry in run_plan.splits.items()
    ]
    counts = sum((entry.left_out + Counts(written=entry.samples) for entry in run_plan.splits.values()), Counts())
    with alerts.gathering(logs_at_once=False) as warnings:
        remarks = _differences(recipe, run_plan, runs)
        try:
            gates.check_splits(recipe, run_plan, {split: _counts(run_plan, split) for split in run_plan.splits})
        except ShardsmithError as refusal:
            alerts.warn("The run itself would stop. %s", refusal)
    return Summary(
        recipe.output,
        "planned",
        tuple(parts),
        counts,
        len(run_plan.classes),
        remarks=(*cleaning_remarks(recipe, run_plan.stats), *remarks, *unread_lines(run_plan.stats)),
        warnings=all_warnings(recipe, run_plan.stats, warnings),
        workload=workload.measure(run_plan, runs),
    )


def _counts(run_plan: RunPlan, split: str) -> Counts:
    entry = run_plan.splits[split]
    return entry.left_out + Counts(written=entry.samples + run_plan.stats.held[split])


def _differences(recipe: Recipe, run_plan: RunPlan, runs: Iterable[tuple[Bucket, Run]]) -> list[str]:
    """Logs the warnings that the run would, and says how many existing shards it would keep or replace."""
    if not (current := manifest.read_current(recipe.output)).parts or not recipe.options.writes:
        return []
    from shardsmith.engine import losses

    plans = planning.all_plans(recipe, run_plan, runs)
    remarks, replaced = [], []
    for split in run_plan.splits:
        if part := current.parts.get(recipe.part_name(split)):
            kept = set(_kept_fingerprints(recipe, run_plan, part, plans[split]))
            changed = [task for task in part.shard_tasks if task.fingerprint not in kept]
            remarks.append(_shards_line(recipe, run_plan, part, changed, plans[split]))
            replaced += [(part, task) for task in changed]
    if not recipe.options.append:
        listed = {
            split: (sample for plan in each for sample in plan.as_listed(run_plan)) for split, each in plans.items()
        }
        now = losses.of_samples(listed if replaced or replacing.gone_inputs(recipe, run_plan, current) else {})
        try:
            replacing.review(recipe, run_plan, current, replaced, now, {})
        except ShardsmithError as refusal:
            alerts.warn("The run itself would stop. %s", refusal)
    return remarks


def _kept_fingerprints(recipe: Recipe, run_plan: RunPlan, part: Part, plans: Sequence[PackedPlan]) -> Iterator[str]:
    entry = run_plan.splits[part.split]
    if recipe.sharding.cut:
        yield from entry.committed if all(plan.keep_committed for plan in plans) else ()
        return
    for plan in plans:
        if (review := run_plan.reconciled.reviews.get((part.split, plan.position[1]))) is not None:
            if not review.rewrites:
                yield part.shard_tasks[plan.position[1]].fingerprint
            continue
        task = entry.committed.get(planning.fingerprint(plan.unpack(run_plan), entry.digest))
        if task is not None and planning.can_keep(recipe, task):
            yield task.fingerprint


def _shards_line(
    recipe: Recipe, run_plan: RunPlan, part: Part, changed: Sequence[Task], plans: Sequence[PackedPlan]
) -> str:
    names = [shard.name for task in changed for shard in task.shards]
    line = f"of the shards that {part.name} has, {len(part.shards) - len(names):,} would be kept"
    if recipe.sharding.forecast(part.split, run_plan).shards is None or recipe.sharding.cut:  # no names are known yet
        return f"{line} and {len(names):,} rewritten or removed"
    rewritten = len({plan.name for plan in plans}.intersection(names))
    return f"{line}, {rewritten:,} rewritten and {len(names) - rewritten:,} removed"
