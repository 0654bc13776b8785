"""Converts tuples of EXR, PNG or TIFF images to Examples of float32 planes, as Tensor Holography reads them."""

import os
from collections.abc import Sequence
from typing import Any

from beam_pipelines import cli, launch
from shardsmith.engine.summary import Summary
from shardsmith.jobs.paired import Paired

JOB = Paired


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    settings.setdefault("keys", None)  # so that leaving it out is explained
    return launch.run_job(Paired(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Paired.name)
