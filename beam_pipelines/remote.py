"""Running a job on any runner but the default one."""

from typing import Any

import apache_beam as beam

from shardsmith.job import Job
from shardsmith.manifest import read_manifest
from shardsmith.summary import Summary, summarize
from transforms import ConvertDataset


def run_elsewhere(job: Job, options: Any) -> Summary | None:
    pipeline = beam.Pipeline(options=options)
    _ = pipeline | ConvertDataset(job)
    pipeline.run().wait_until_finish()
    if not job.writes:
        return None
    parts = [
        part for part in read_manifest(job.output).parts.values() if (part.job, part.input) == (job.name, job.input)
    ]
    return summarize(job, parts, (), ())
