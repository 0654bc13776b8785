"""The manual's commands and flags are real, whether they are in a block, a sentence or a table."""

import argparse
import functools
import importlib
import re
import shlex

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_pipelines import cli
from beam_pipelines.command import arguments
from beam_pipelines.command.tools.audit import AuditJob
from beam_pipelines.command.tools.edit import EditJob
from beam_pipelines.command.tools.export import Export
from shardsmith import flags
from tests.docs import examples, manual, running
from tests.support import ROOT

FLAG = r"(?<![\w-])--[a-z][\w-]*"

OTHER_PROGRAMS = {
    "docs/migrating.md": {"--include_masks", "--label_map_path", "--set"},  # the old scripts
}


def job_of(name):
    return importlib.import_module(f"beam_pipelines.{name}").JOB


def flags_in(*patterns):
    """Gives the flags that these source files declare."""
    texts = (path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    return {flag for text in texts for flag in re.findall(f'"({FLAG})"', text)}


def job_flags(name):
    declared = flags.flags_of(job_of(name)).items()
    return {spelling for name, (flag, _) in declared for spelling in (f"--{name}", *flag.aliases)}


@functools.cache
def launcher_flags():
    parser = argparse.ArgumentParser(conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument
    for options_type in PipelineOptions.__subclasses__():
        if options_type.__module__ == PipelineOptions.__module__:
            options_type._add_argparse_args(parser)  # the documented hook, despite its name
    beams = set(re.findall(FLAG, parser.format_help()))
    return beams | flags_in("beam_pipelines/cli.py", "beam_pipelines/command/*.py", "beam_pipelines/runners/*.py")


def flags_of(command):
    if command in cli.JOBS:
        return job_flags(command) | launcher_flags()
    if command == "convert":  # which passes a job's flags on
        return set().union(*map(flags_of, cli.JOBS))
    if tool := {"audit": AuditJob, "export": Export, "edit": EditJob}.get(command):
        return {f"--{name}" for name in flags.flags_of(tool)} | launcher_flags()
    return flags_in(f"beam_pipelines/command/tools/{command}.py") | {"--help"}


@functools.cache
def all_flags():
    scripts = flags_in(
        "benchmarks/**/*.py", "deploy/*.py", "examples/*.py", "tests/*.py", "tests/fuzz/*.py", "tests/stress/*.py"
    )
    return scripts.union(*map(flags_of, [*cli.JOBS, *cli.TOOLS]))


def commands_of(page):
    """Gives the commands of the shell blocks, and all inline code, which may be one."""
    shell = (block for block in manual.code_blocks(page) if block.language != "python")
    return [*(command for block in shell for command in manual.commands(block)), *manual.inline_code(page)]


def shardsmith_commands(page):
    """Gives each one's words. A sentence may leave out the `shardsmith` before a job."""
    for command in commands_of(page):
        if re.match(rf"shardsmith [a-z]|({'|'.join(cli.JOBS)}) \S", command):
            yield shlex.split(command.removeprefix("shardsmith ").partition(" | ")[0], comments=True)


@pytest.mark.parametrize("page", manual.PAGES)
def test_each_command_takes_its_flags(page):
    for name, *words in shardsmith_commands(page):
        assert name in {"convert", *cli.JOBS, *cli.TOOLS}
        named = {word.partition("=")[0] for word in words if re.match(FLAG, word)}
        assert named - flags_of(name) - OTHER_PROGRAMS.get(page, set()) == set(), [name, *words]


@pytest.mark.parametrize("page", manual.PAGES)
def test_each_job_that_is_given_an_input_parses(page):
    for name, *words in shardsmith_commands(page):
        if "--map" in words:  # parsing would load the function, which only a run of the page has saved
            continue
        if name in cli.JOBS and words and (not words[0].startswith("-") or {"--input", "-i"} & set(words)):
            has_positionals = len(words) > 1 and not any(word.startswith("-") for word in words[:2])
            has_output = has_positionals or {"--output", "-o", "--tfrecord_dir"} & set(words)
            arguments.parse(job_of(name), words if has_output else [*words, "--output=records"])


@pytest.mark.parametrize("page", manual.PAGES)
def test_flags_that_stand_alone_exist(page):
    named = {flag for code in manual.inline_code(page) for flag in re.findall(FLAG, code)}
    assert named - all_flags() - OTHER_PROGRAMS.get(page, set()) == set()


@pytest.mark.parametrize("page", manual.PAGES)
def test_make_targets_and_modules_exist_with_their_flags(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for command in commands_of(page):
        if found := re.match(r"make ([\w-]+)", command):
            assert found[1] in targets
        if found := re.match(r"(?:python -m )?((?:(?<=-m )benchmarks |tests\.)[\w.]+)(.*)", command):
            module = re.sub("[. ]", "/", found[1])
            assert (ROOT / f"{module}.py").exists() or (ROOT / module / "__main__.py").exists()
            declared = flags_in(f"{module}.py", f"{module}/*.py", "benchmarks/harness.py")
            assert set(re.findall(FLAG, found[2].partition("#")[0])) <= declared


@pytest.mark.parametrize("page", manual.PAGES)
def test_no_block_goes_unrun_without_a_reason(page):
    for block in manual.blocks(page):
        assert block.language in (*manual.CODE, "text", "csv", "json", "yaml", ""), block
        if not block.language:
            assert not re.search(r"^(shardsmith|python|import|from) ", block.text, re.MULTILINE), block
        if block.language in ("sh", "console"):
            for command in manual.commands(block):
                assert examples.why_not_run(command) or running.programs_of(command) <= running.PROGRAMS


def test_every_exception_is_still_needed():
    def code_of(*pages):
        return "\n".join(block.text for page in pages for block in manual.code_blocks(page))

    everywhere = [*examples.NOT_RUN, *(change.old for change in examples.CHANGED_EVERYWHERE)]
    assert [text for text in everywhere if text not in code_of(*manual.PAGES)] == []
    for page, setting in examples.SETTINGS.items():
        texts = [change.old for change in setting.changes]
        assert code_of(page)
        assert [text for text in texts if text not in code_of(page)] == [], page


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        (["Wrote 3 records, 2.5 kB", "took 9.9 s", "warning: ... blank"], True),
        (["...", "warning: 1 is blank"], True),
        (["Wrote 4 records, 2.5 kB", "warning: 1 is blank"], False),
        (["Wrote 3 records, 2.5 MB", "warning: 1 is blank"], False),
        (["warning: 1 is blank", "took 1.0 s"], False),
        (["took 1.0 s"], False),
    ],
)
def test_shown_output_is_held_against_the_real_one(shown, is_true):
    printed = ["Wrote 3 records, 2.4 kB", "took 1.0 s", "warning: 1 is blank"]
    assert (running.difference(shown, printed) is None) == is_true
