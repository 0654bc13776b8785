"""Converts images and their masks to the records that DeepLab or iDS reads."""

import os
from collections.abc import Sequence
from typing import Any

from beam_pipelines import cli, launch
from shardsmith.engine.summary import Summary
from shardsmith.jobs.segmentation import Segmentation

JOB = Segmentation


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(Segmentation(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Segmentation.name)
