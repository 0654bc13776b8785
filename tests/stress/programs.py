"""A user's own pipelines round `WriteDataset`. Each takes the command's words, and ends as the command does."""

import importlib
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from beam_pipelines.command import arguments
from beam_pipelines.runners import failures, quick_start
from shardsmith import ShardsmithError, storage
from transforms import ListSamples, WriteDataset


def write_rows(words):
    def build(pipeline, job):
        rows = [{"path": file.path, "label": file.path.split("/")[-2]} for file in storage.walk(job.input)]
        flags = {name: getattr(job, name) for name in ("num_shards", "shard_format", "overwrite")}
        return pipeline | beam.Create(rows) | WriteDataset(job.output, **flags)

    _run(words, build)


def write_samples(words):
    def build(pipeline, job):
        return pipeline | ListSamples(job) | beam.Filter(lambda sample: "3" not in sample.key) | WriteDataset(job)

    _run(words, build)


def _run(words, build):
    job, beam_flags = arguments.parse(importlib.import_module(f"beam_pipelines.{words[0]}").JOB, words[1:])
    options = PipelineOptions(["--runner=FnApiRunner", *beam_flags, "--direct_num_workers=1"])
    try:
        with failures.unwrapped(), beam.Pipeline(options=quick_start.with_cached_views(options)) as pipeline:
            build(pipeline, job)
    except ShardsmithError as error:
        sys.exit(f"error: {error}")
