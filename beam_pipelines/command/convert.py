"""Looks at INPUT, says which job and layout it sees, prints that job's command and runs it.

If it cannot tell, it lists the candidates. Any flag of the job's is passed on: see `shardsmith JOB --help`.
"""

import logging
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from beam_pipelines.command import arguments, help_pages, json_output, running
from beam_pipelines.runners import quick_start
from shardsmith import flags
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats import recognising
from shardsmith.job import Job
from shardsmith.jobs.guessing.candidates import Candidate
from shardsmith.jobs.guessing.deciding import decide
from shardsmith.jobs.guessing.input_view import InputView

logger = logging.getLogger(__name__)

_FLAGS_SHOWN = ("input", "output", "plan")


def main(jobs: Mapping[str, type[Job]], words: Sequence[str]) -> None:
    as_json = json_output.is_asked_for(words)
    with json_output.document(as_json) as document:
        quick_start.prepare_for(words)
        given, beam_words = read(jobs, words)
        view = _view(given)
        document |= {"input": view.path, "output": view.output}
        chosen, others = decide(view, jobs)

        def words_of(candidate: Candidate) -> list[str]:
            return [*_job_words(candidate, given), *beam_words, *(["--json"] if as_json else [])]

        def show(candidate: Candidate, opening: str) -> dict[str, str]:
            command = " ".join(map(_quoted, ["shardsmith", candidate.job, *words_of(candidate)]))
            logger.info("%s %s:", opening, candidate.sees)
            print(f"  {command}", file=sys.stderr)  # the log would shorten a long one
            return {"job": candidate.job, "sees": candidate.sees, "command": command}

        if not chosen:
            offered = [each for each in others if not each.problem]
            document["candidates"] = [show(each, f"For {each.job}, there are signs of") for each in offered]
            raise _no_choice(view, others)
        document |= show(chosen, f"This is a job for {chosen.job}. The input has")
        document["candidates"] = [show(each, f"For {each.job}, there are signs of") for each in others]
        doubts = [f"The input could also be read as {each.sees}, by {each.job}." for each in others]
        running.run(jobs[chosen.job], words_of(chosen), document, doubts)


def read(jobs: Mapping[str, type[Job]], words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Takes the flags of all the jobs, since it must know which have values to find INPUT and OUTPUT."""
    declared = {name: flag for job in reversed([*jobs.values()]) for name, flag in flags.flags_of(job).items()}
    return arguments.JobParser("convert", __doc__, declared, {help_pages.COMMON: _FLAGS_SHOWN}).read(words)


def _view(given: Mapping[str, Any]) -> InputView:
    if not given.get("input") or not (given.get("output") or given.get("plan")):
        raise UsageError("Give both INPUT and OUTPUT, as in `shardsmith convert photos records`.")
    rest = {name: value for name, value in given.items() if name not in ("input", "output")}
    return InputView(flags.path(given["input"]), flags.path(given["output"]) if given.get("output") else "", rest)


def _no_choice(view: InputView, candidates: Sequence[Candidate]) -> ShardsmithError:
    if candidates:
        problems = [each.problem for each in candidates if each.problem]
        if len(problems) < len(candidates):
            problems.append(
                f"The files do not settle what {view.path} is. Run a command above if it suits, or name the job."
            )
        return UsageError(" ".join(problems))
    for _, file in view.entries:
        if kind := recognising.foreign_format(file.name):
            return ShardsmithError(recognising.refusal(file.location, kind))
    if archives := view.data("archive"):
        advice = f"It has archives, such as {archives[0][0]}. Give one as INPUT, or unpack them."
    elif data := view.data():
        advice = f"It has files such as {data[0][0]}. `shardsmith --help` says what each job reads."
    else:
        advice = "Check INPUT."
    return ShardsmithError(f"Found nothing in {view.path} that a job is known to read. {advice}")


def _job_words(candidate: Candidate, given: Mapping[str, Any]) -> list[str]:
    """Gives the job's arguments. The user's flags have the last word, except on where the input is."""
    values = {**candidate.flags, **given, "input": candidate.flags.get("input", given["input"])}
    paths = [path for name in ("input", "output") if (path := values.pop(name, None))]
    words = [f"./{path}" if path.startswith("-") else path for path in paths]
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--{name}=false")
        else:
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    return words


def _quoted(word: str) -> str:
    """Spells out control characters, which a terminal would obey, in the way that a shell reads back."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = re.sub(rb"[^\w /.-]", lambda found: b"\\x%02x" % found[0][0], os.fsencode(word))
    return f"$'{escaped.decode()}'"
