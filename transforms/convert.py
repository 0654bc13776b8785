"""The whole engine as one transform."""

import functools

import apache_beam as beam

from shardsmith.core.recipe import Recipe
from shardsmith.engine.forecasting import forecast
from shardsmith.jobs.job import Job, recipe_of
from transforms.listing import TakeInventory
from transforms.planning import PlanShards
from transforms.publishing import CommitDataset
from transforms.writing import WriteShards


class ConvertDataset(beam.PTransform):
    """Runs a job, with all the guarantees, and gives one Summary. The graph's size is the same for any input."""

    def __init__(self, job: Job | Recipe, run_id: str = "") -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._recipe.check_output()
        self._run_id = run_id

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        recipe = self._recipe
        inventory = begin | TakeInventory(recipe, self._run_id)
        if recipe.options.plan:
            return inventory.catalog | "Estimate" >> beam.Map(
                functools.partial(forecast, recipe), beam.pvalue.AsIter(inventory.runs)
            )
        return (
            inventory
            | PlanShards(recipe)
            | WriteShards(recipe, inventory.catalog, self._run_id)
            | CommitDataset(recipe, inventory)
        )
