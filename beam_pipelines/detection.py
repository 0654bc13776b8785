"""Converts images with annotated objects to the records of the TensorFlow Object Detection API."""

import os
from collections.abc import Sequence
from typing import Any

from beam_pipelines import cli, launch
from shardsmith.engine.summary import Summary
from shardsmith.jobs.detection import Detection

JOB = Detection


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(Detection(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Detection.name)
