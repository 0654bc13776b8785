"""Assigns samples to shards. Only references pass through the shuffle."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import Bucket
from shardsmith.engine import planning
from shardsmith.engine.tasks import TaskContext
from shardsmith.job import Job, recipe_of
from transforms.local import RunTasks, park


def _arrange(recipe: Recipe, bucket: tuple[Bucket, Iterable[Any]], _: TaskContext, run_plan: RunPlan) -> Any:
    return list(planning.plan_bucket(recipe, *bucket, run_plan))


def _parked(shares: Iterable[Any], run_id: str) -> Iterator[Any]:
    return (share._replace(runs=[park(run, run_id) for run in share.runs]) for share in shares)


class PlanShards(beam.PTransform):
    """Takes an Inventory, and gives one element for each unit of work."""

    def __init__(self, job: Job | Recipe, run_id: str = "") -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._run_id = run_id

    def expand(self, inventory: Any) -> beam.PCollection:
        recipe = self._recipe
        run_plan = beam.pvalue.AsSingleton(inventory.run_plan)
        shares = (
            inventory.runs
            | "ByBucket" >> beam.GroupByKey()
            | "Arrange" >> beam.ParDo(RunTasks(functools.partial(_arrange, recipe), self._run_id), run_plan)
            | "Park" >> beam.FlatMap(_parked, self._run_id)
        )
        return (
            (shares, inventory.run_plan | "KeptShards" >> beam.FlatMap(planning.kept_shards))
            | beam.Flatten()
            # `ascii`, because Beam cannot encode a key with the surrogates of a name that is not UTF-8.
            | "Key"
            >> beam.Map(lambda plan: (ascii((plan.split, plan.position)), plan)).with_output_types(tuple[str, Any])
            | "ByPlan" >> beam.GroupByKey()
            | "Merge" >> beam.MapTuple(lambda _, shares: planning.merge(shares))
        )
