"""Starts a Flex Template's job from `--job NAME`, the job's flags and Beam's. It never waits for the job."""

import argparse
import shlex
import sys

from beam_pipelines import cli
from beam_pipelines.command import arguments
from shardsmith import UsageError

PIPELINE_TOOLS = ("audit", "edit", "export")  # the other tools start no pipeline


def command_of(words: list[str]) -> list[str]:
    parser = arguments.Parser(description=__doc__)
    parser.prog = "flex_main.py"
    parser.add_argument("--job", required=True, choices=[*cli.JOBS, *PIPELINE_TOOLS])
    # A template takes only the parameters that it declares, so all the others travel in this one.
    parser.add_argument("--flags", type=_words, default=[], help="more flags, quoted as in a shell")
    own, others = parser.parse_known_args(words)
    return [own.job, *own.flags, *others, "--no_wait"]


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).lower()) from None


if __name__ == "__main__":
    try:
        cli.main(command_of(sys.argv[1:]))
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
