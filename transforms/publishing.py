"""Committing inside the pipeline, because Airflow and Flex Templates do not wait for the launcher."""

from collections.abc import Iterable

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
from transforms.writing import NAMESPACE


def _commit(
    catalog: Catalog, recipe: Recipe, results: Iterable[TaskResult], rejections: Iterable[Rejection]
) -> Summary:
    summary = commit(recipe, catalog, results, rejections)
    Metrics.counter(NAMESPACE, "listed").inc(summary.counts.listed)
    for entry in catalog.splits.values():
        for name, value in vars(entry.left_out).items():
            Metrics.counter(NAMESPACE, name).inc(value)
    return summary


class CommitDataset(beam.PTransform):
    """From all of a run's TaskResults to its one Summary."""

    def __init__(self, job: Job | Recipe, inventory: Inventory) -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._inventory = inventory

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        everything = (beam.pvalue.AsIter(results), beam.pvalue.AsIter(self._inventory.rejections))
        return self._inventory.catalog | "Commit" >> beam.Map(_commit, self._recipe, *everything)
