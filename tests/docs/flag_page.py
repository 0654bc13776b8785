"""Makes docs/flags.md from the commands' own help. `python -m tests.docs.flag_page` writes it."""

import argparse
import textwrap
from collections import defaultdict
from unittest import mock

import pytest

from beam_pipelines import cli
from beam_pipelines.command import help_pages
from tests.support import ROOT

PATH = ROOT / "docs" / "flags.md"

_OPENING = """\
# Flags

This page is made from the commands' `--help` by `python -m tests.docs.flag_page`. [The command line](cli.md) says how
flags are written.
"""


def help_of(command):
    """Gives each flag's heading and its line on the page, by its name."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as shown, pytest.raises(SystemExit):
        cli._dispatch([command, "--help"])
    parser = shown.call_args.args[0]
    spell = help_pages.Formatter(parser.prog)._format_action_invocation
    return {
        action.dest: (group.title, f"- `{spell(action)}`: {_as_markdown(action.help)}")
        for group in parser._action_groups
        for action in group._group_actions
        if action.dest != "help" and action.help != argparse.SUPPRESS
    }


def _as_markdown(text):
    return text.replace("%%", "%").replace("<", "\\<").replace("*", "\\*")


def page():
    """Says each flag once, under all the jobs for which it means the same."""
    helps = {job: help_of(job) for job in cli.JOBS}
    jobs_of = defaultdict(list)
    for job, flags in helps.items():
        for name, (heading, line) in flags.items():
            jobs_of[name, heading, line].append(job)
    shared, own = defaultdict(dict), defaultdict(list)
    for (name, heading, line), jobs in jobs_of.items():
        if len(jobs) > len(helps) / 2:
            shared[heading][name] = line
        else:
            own[tuple(jobs)].append(line)

    lines = [_OPENING, "## Most jobs\n"]
    for heading, flags in shared.items():
        lines += [f"### {heading.capitalize()}\n", *flags.values(), ""]
    for jobs in [*(jobs for jobs in own if len(jobs) > 1), *((job,) for job in helps)]:
        lines.append(f"## {', '.join(jobs)}\n")
        lacking = [f"`--{name}`" for flags in shared.values() for name in flags if name not in helps[jobs[0]]]
        if lacking and len(jobs) == 1:
            lines.append(textwrap.fill(f"It has no {', '.join(lacking)}.", 120) + "\n")
        lines += [*own[jobs], ""]
    for tool in cli.TOOLS:
        lines += [f"## {tool}\n", *(line for _, line in help_of(tool).values()), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(page())
