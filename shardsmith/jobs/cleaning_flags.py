"""Declares the flags that clean a dataset as it is converted, and makes their steps. See docs/cleaning.md."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardsmith import flags, storage
from shardsmith.core.parts import Step
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.jobs.common_flags import not_both, refuse
from shardsmith.jobs.job import Job
from shardsmith.jobs.newer_flags import as_asked
from shardsmith.selection.excluding import Exclude
from shardsmith.selection.groups import GroupByPattern
from shardsmith.selection.splits import AssignSplits

_MOST_FOLDS = 100


def _pattern(value: Any) -> str:
    try:
        pattern = re.compile(value).pattern
    except re.error as error:
        raise ValueError(f"expected a regular expression ({error})") from None
    if not pattern:
        raise ValueError("expected a regular expression")
    return pattern


@dataclass(frozen=True, kw_only=True)
class CleaningFlags(Job):
    """Adds the flags that clean a dataset.

    A job with these flags also declares `split` and `splits`, and passes its steps through `with_cleaning`.
    """

    dedupe: str | None = flag(None, "keep one of each set of copies", flags.one_of("exact", "near"))
    split_by: str | None = flag(None, "keep copies and near copies in one split", flags.one_of("content"))
    group_pattern: str | None = flag(
        None, "finds a path's group, such as its patient, which stays in one split", _pattern, metavar="REGEX"
    )
    stratify: bool = flag(False, "meet the fractions in every class", flags.boolean)
    folds: int | None = flag(
        None, "divide the input into fold_0, fold_1 and so on", flags.integer(2, _MOST_FOLDS), metavar="K"
    )
    exclude: str | None = flag(
        None, "leave out the files that this list, table or log names", flags.path, metavar="FILE", setting=False
    )
    exclude_like: str | None = flag(
        None, "leave out copies of anything in this dataset", flags.path, metavar="DATASET", setting=False
    )
    limit: int | None = flag(None, "take only this many samples, for a trial", flags.positive, metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        job = as_asked(self)
        not_both(job, "split", "folds")
        not_both(job, "splits", "folds")
        not_both(job, "limit", "append")
        if not job.fractions:
            refuse(job, ["split_by", "group_pattern", "stratify"], "needs --splits or --folds")
        if job.check == "header":
            needing_pixels = ["split_by", "exclude_like", *["dedupe"] * (job.dedupe == "near")]
            refuse(job, needing_pixels, "compares pixels, which --check header does not decode")
        if job.exclude_like and job.output and storage.same_folder(job.exclude_like, job.output):
            raise UsageError("--exclude_like names the output itself. To add only new images, use --append --dedupe.")

    @property
    def fractions(self) -> dict[str, float] | None:
        """Gives `--splits`, or what `--folds` comes to."""
        if folds := as_asked(self).folds:
            return {f"fold_{number}": 1 / folds for number in range(folds)}
        return getattr(self, "splits", None)

    @property
    def divides_last(self) -> bool:
        """Says whether splits are chosen only once the images are known."""
        job = as_asked(self)
        return bool(job.fractions and (job.dedupe or job.split_by or job.stratify))

    @property
    def steps_divide(self) -> bool:
        """Says whether a source that could choose splits by itself must leave that to the steps."""
        return self.divides_last or bool(as_asked(self).group_pattern)


def with_cleaning(job: CleaningFlags, steps: Sequence[Step]) -> list[Step]:
    """Puts the flags' steps round a job's own, of which AssignSplits is the first."""
    job, (assign, *others) = as_asked(job), steps
    assert isinstance(assign, AssignSplits)
    return [
        *([GroupByPattern(job.group_pattern)] if job.group_pattern else []),
        replace(assign, fractions=job.fractions, by_group=bool(job.group_pattern), defers=job.divides_last),
        *([Exclude(job.exclude, job.input, job.output, job.text_encoding)] if job.exclude else []),
        *others,
        *_whole_steps(job),
    ]


def _whole_steps(job: CleaningFlags) -> Iterator[Step]:
    if not (job.limit or job.exclude_like or job.dedupe or job.divides_last):
        return
    from shardsmith.selection import dedupe, dividing, exclude_like, limit  # they load NumPy

    if job.limit:
        yield limit.Limit(job.limit)
    if job.exclude_like:
        yield exclude_like.ExcludeLike(job.exclude_like)
    if job.dedupe:
        yield dedupe.Dedupe(near=job.dedupe == "near")
    if job.divides_last and job.fractions:
        yield dividing.Divide(job.fractions, bool(job.split_by), bool(job.dedupe), job.stratify)
