"""Converts any TFRecord files to a Shardsmith dataset of the same records."""

import os
from collections.abc import Sequence
from typing import Any

from beam_pipelines import cli, launch
from shardsmith.engine.summary import Summary
from shardsmith.jobs.records import Records

JOB = Records


def run(
    input: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    beam_args: Sequence[str] = (),
    **settings: Any,
) -> Summary | None:
    """Runs the job on one input or a list of them. `settings` are its flags, and `beam_args` Beam's."""
    paths: dict[str, Any] = {"input": input, "output": output}
    return launch.run_job(Records(**paths, **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Records.name)
