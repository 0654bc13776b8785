"""Converts square images to the shards of raw pixels that Glow reads."""

import os
from collections.abc import Sequence
from typing import Any

from beam_pipelines import cli, launch
from shardsmith.engine.summary import Summary
from shardsmith.jobs.glow import Glow

JOB = Glow


def run(
    input: str | os.PathLike[str] = ".",
    output: str | os.PathLike[str] = "",
    *,
    tfrecord_dir: str | os.PathLike[str] = "",
    beam_args: Sequence[str] = (),
    **settings: Any,
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's. Nothing is written without `write=True`."""
    return launch.run_job(Glow(input=os.fspath(input), output=os.fspath(output or tfrecord_dir), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Glow.name)
