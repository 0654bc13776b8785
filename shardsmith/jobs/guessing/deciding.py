"""Asks every job whether an input is for it, and weighs the answers."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from shardsmith import flags
from shardsmith.errors import ShardsmithError, StorageError, UsageError
from shardsmith.job import Job
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.detection import Detection
from shardsmith.jobs.guessing import annotated, labelled, namesakes, others
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.jobs.segmentation import Segmentation

Signs = Callable[[InputView], Iterable[Candidate]]

_SIGNS: Sequence[tuple[str, Signs]] = (
    ("glow", others.glow),
    ("records", others.records),
    ("sequences", others.recordings),
    ("detection", annotated.boxes),
    ("segmentation", annotated.masks),
    ("paired", namesakes.tuples),
)


class Guess(NamedTuple):
    chosen: Candidate | None  # None if a person must choose
    others: Sequence[Candidate]  # those to choose from, or else those that are worth a mention


def decide(view: InputView, jobs: Mapping[str, type[Job]]) -> Guess:
    """Chooses the only clear candidate, or the one that the flags single out, or a plain one with no serious rival."""
    with_layout = _jobs_with_layout(view.given["input_format"], jobs) if "input_format" in view.given else []
    if len(with_layout) == 1:
        return Guess(Candidate(with_layout[0], "the layout that --input_format names", Odds.CLEAR), [])
    with _without_warnings():
        found = [each for each in _candidates(view) if each.job in (with_layout or jobs)]
    clear = _clear_ones(found)
    if len(clear) == 1:
        return Guess(clear[0], [])

    by_tables = [each for each in found if each.flags.get("label_column", "none") != "none"]
    rivals = [*clear, *by_tables] if clear else sorted(found, key=lambda each: each.odds)
    if job := _job_of_the_flags(view.given, jobs):
        unseen = Candidate(job, "no sign of it, but only this job takes these flags", Odds.POSSIBLE)
        rivals = [each for each in rivals if each.job == job] or [unseen]
        if len(rivals) == 1:
            return Guess(rivals[0], [])
    if rivals and not clear and rivals[0].odds == Odds.PLAIN:
        return Guess(rivals[0], rivals[1:])
    return Guess(None, [each for each in rivals if each.odds != Odds.REMOTE])


def _candidates(view: InputView) -> list[Candidate]:
    # A wrong flag, or an input that cannot be opened, raises here and is not taken for one job's doubt.
    for job_type in (Classification, Detection, Segmentation):
        view.job(job_type)
    if not view.entries:
        return []
    found = _ask("imagenet", others.imagenet, view)
    if _clear_ones(found):  # its boxes and its class folders are no rivals
        return found
    found += [each for job, signs in _SIGNS for each in _ask(job, signs, view)]
    is_settled = [each.explains_folders for each in _clear_ones(found)] == [True]
    found += _ask(Classification.name, functools.partial(labelled.labels, is_tried=not is_settled), view)
    if not _clear_ones(found):
        found += annotated.packed_boxes(view)
    if any(each.flags.get("annotations") == view.path for each in found):  # a table of boxes is a table too
        found = [each._replace(odds=max(each.odds, Odds.POSSIBLE)) for each in found]
    return found


def _ask(job: str, signs: Signs, view: InputView) -> list[Candidate]:
    """Turns an error into a candidate, since a layout raises if the input is nearly its own."""
    found: list[Candidate] = []
    try:
        found += signs(view)  # which keeps those before an error
    except StorageError:
        raise
    except ShardsmithError as error:
        found.append(Candidate(job, "something to mend", Odds.POSSIBLE, explains_folders=False, problem=str(error)))
    return found


def _clear_ones(found: Sequence[Candidate]) -> list[Candidate]:
    """Counts class folders among them if nothing else says what those folders are, as for boxes of several classes."""
    clear = [each for each in found if each.odds == Odds.CLEAR]
    if not clear or any(each.explains_folders for each in clear):
        return clear
    return [*clear, *(each for each in found if each.takes_folders_for_classes)]


def _jobs_with_layout(input_format: str, jobs: Mapping[str, type[Job]]) -> list[str]:
    found = []
    for name, job_type in jobs.items():
        if declared := flags.flags_of(job_type).get("input_format"):
            with suppress(ValueError):
                declared[0].parse(input_format)
                found.append(name)
    if not found:
        raise UsageError(f"No job has the --input_format {input_format!r}. See `shardsmith JOB --help`.")
    return found


def _job_of_the_flags(given: Iterable[str], jobs: Mapping[str, type[Job]]) -> str | None:
    """Gives the job that alone has one of these flags."""
    owners = [
        [name for name, job_type in jobs.items() if flag in flags.flags_of(job_type).keys() - job_type.lacks.keys()]
        for flag in given
    ]
    named = {each[0] for each in owners if len(each) == 1}
    return named.pop() if len(named) == 1 else None


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silences the layouts. That of the job that runs will speak again."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
