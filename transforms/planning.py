"""Assigning samples to shards. Only references pass through the shuffle."""

from typing import Any

import apache_beam as beam

from shardsmith.engine import planning
from shardsmith.jobs.job import Job


class PlanShards(beam.PTransform):
    """From an Inventory to one element per unit of work."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, inventory: Any) -> beam.PCollection:
        job = self._job
        catalog = beam.pvalue.AsSingleton(inventory.catalog)
        buckets = inventory.runs | "ByBucket" >> beam.GroupByKey()
        if job.planning != "shuffled":
            return (
                buckets
                | "Arrange"
                >> beam.FlatMap(lambda group, found: planning.plan_group(job, group[0], group[1], found), catalog)
                | "Spread" >> beam.Reshuffle()
            )
        slices = buckets | "Rank" >> beam.FlatMap(
            lambda bucket, found: planning.slice_bucket(bucket[0], bucket[1], found), catalog
        ).with_output_types(planning.Slice)
        blanks = inventory.catalog | "EmptyShards" >> beam.FlatMap(planning.empty_slices)
        return (
            (slices, blanks)
            | beam.Flatten()
            | "ByShard" >> beam.GroupByKey()
            | "Plan" >> beam.Map(lambda shard, found: planning.plan_shard(job, shard[0], shard[1], found), catalog)
        )
