"""Commits inside the pipeline, because Airflow and Flex Templates do not wait for the launcher."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from shardsmith.core.catalog import Catalog
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Rejection
from shardsmith.engine.commit import commit
from shardsmith.engine.summary import Summary
from shardsmith.engine.tasks import TaskResult
from shardsmith.jobs.job import Job, recipe_of
from transforms.listing import Inventory
from transforms.local import is_local
from transforms.writing import NAMESPACE


def _commit(
    catalog: Catalog,
    recipe: Recipe,
    results: Iterable[TaskResult],
    rejections: Iterable[Rejection],
    searched: Any = None,
) -> Summary:
    summary = commit(recipe, catalog, results, rejections, searched)
    Metrics.counter(NAMESPACE, "listed").inc(summary.counts.listed)
    for entry in catalog.splits.values():
        for name, value in vars(entry.left_out).items():
            Metrics.counter(NAMESPACE, name).inc(value)
    return summary


class CommitDataset(beam.PTransform):
    """Takes all of a run's TaskResults, and gives its one Summary."""

    def __init__(self, job: Job | Recipe, inventory: Inventory) -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._inventory = inventory

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        recipe, catalog = self._recipe, self._inventory.catalog
        sides = [beam.pvalue.AsIter(results), beam.pvalue.AsIter(self._inventory.rejections)]
        if recipe.options.writes and not is_local(results.pipeline):
            from transforms.searching import SearchDataset

            sides.append(beam.pvalue.AsSingleton(results | SearchDataset(recipe, catalog)))
        return catalog | "Commit" >> beam.Map(_commit, recipe, *sides)
