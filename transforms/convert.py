"""The whole engine as one transform."""

import apache_beam as beam

from shardsmith.engine.summary import summarize_plan
from shardsmith.errors import UsageError
from shardsmith.jobs.job import Job
from transforms.listing import TakeInventory
from transforms.planning import PlanShards
from transforms.publishing import CommitDataset
from transforms.writing import WriteShards


class ConvertDataset(beam.PTransform):
    """Runs a job, with all the guarantees, and gives one Summary. The graph's size is the same for any input."""

    def __init__(self, job: Job, run_id: str = "") -> None:
        super().__init__()
        if not job.output and job.writes and not job.plan:
            raise UsageError("--output is required.")
        self._job = job
        self._run_id = run_id

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        job = self._job
        inventory = begin | TakeInventory(job, self._run_id)
        if job.plan:
            return inventory.catalog | "Estimate" >> beam.Map(lambda catalog: summarize_plan(job, catalog))
        return (
            inventory
            | PlanShards(job)
            | WriteShards(job, inventory.catalog, self._run_id)
            | CommitDataset(job, inventory)
        )
