"""Runs a recipe through the engine's plain functions, in the order of the Beam graph, for tests of logic."""

import pickle
from collections import defaultdict
from typing import NamedTuple

from shardsmith.audit import concluding, pictures
from shardsmith.core.run_plan import RunPlan
from shardsmith.editing.committing import commit_edit
from shardsmith.editing.planning import Request, plan_edit
from shardsmith.editing.rewriting import rewrite
from shardsmith.engine import forecasting, inventory, joining, planning, tasks, unpacking
from shardsmith.engine.commit import commit
from shardsmith.engine.history import read_history
from shardsmith.engine.tasks import TaskContext


class Inventory(NamedTuple):
    run_plan: RunPlan
    runs: list
    rejections: list
    examined: int  # samples that the first pass read


def take_inventory(recipe, reorder=list):
    history = read_history(recipe)
    pieces = [pickle.loads(pickle.dumps(piece)) for piece in inventory.find_pieces(recipe.source.pieces)]
    listings = [inventory.list_piece(recipe, history, piece) for piece in reorder(pieces)]
    seen = defaultdict(list)
    for kind, item in inventory.shortlist(recipe, history, [batch for each in listings for batch in each.batches]):
        seen[kind].append(item)
    scans = seen["Scans"] + [inventory.examine(recipe, task, TaskContext()) for task in seen["Unseen"]]
    piece_stats = [each.stats for each in listings] + seen["ListingStats"]
    run_plan, late = inventory.settle(recipe, history, piece_stats, seen["Batch"], scans)
    runs = [run for each in (*listings, late) for run in each.runs.items()]
    rejections = [line for each in (*listings, late) for line in each.rejections]
    return Inventory(run_plan, runs, rejections, sum(task.samples for task in seen["Unseen"]))


def run(recipe):
    run_plan, runs, rejections, _ = take_inventory(recipe)
    if recipe.options.plan:
        return forecasting.forecast(recipe, run_plan, runs)
    plans = [plan for each in planning.all_plans(recipe, run_plan, runs).values() for plan in each]
    needs = unpacking.begin(recipe, run_plan, [unpacking.needs_of(recipe, plan, run_plan) for plan in plans])
    scratch = dict(unpacking.unpack(recipe, need, run_plan) for need in needs)
    results = [tasks.carry_out(recipe, plan, TaskContext(), run_plan, scratch) for plan in plans]
    for split in run_plan.splits if recipe.sharding.cut and recipe.options.writes else ():
        joins = list(joining.plan_joins(recipe, split, [each for each in results if each.split == split], run_plan))
        results += [joining.run_join(recipe, plan, TaskContext(), run_plan) for plan in joins]
    return commit(recipe, run_plan, results, rejections)


def edit(dataset, remove=None, relabel=None, **flags):
    plan = plan_edit(Request(str(dataset), remove and str(remove), relabel and str(relabel), **flags))
    return commit_edit(plan, map(rewrite, plan.rewrites))


def audit(dataset, model, size=None):
    plan = pictures.plan_audit(str(dataset), model, size)
    listed = [pictures.list_pictures(plan, *shard, lambda _: None) for shard in pictures.shards_to_list(plan)]
    embedded = [pictures.embed_pictures(plan, task, lambda _: None) for task in pictures.without_vectors(plan, listed)]
    return concluding.conclude(plan, listed, embedded)
