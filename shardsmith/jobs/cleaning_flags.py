"""Declares the flags that clean a dataset as it is converted, and makes their steps. See docs/copies.md."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardsmith import flags, storage
from shardsmith.core.parts import Step
from shardsmith.dataset import snapshots
from shardsmith.dataset.exclusions import Exclusions
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import flag
from shardsmith.job import Job, not_both, refuse
from shardsmith.selection.excluding import Exclude, ExcludeAgain
from shardsmith.selection.groups import GroupByPattern
from shardsmith.selection.splits import AssignSplits

_MOST_FOLDS = 100
DIVIDING_FLAGS = ("splits", "folds", "split_by", "group_pattern", "stratify")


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
    """Adds the flags that clean and divide a dataset. A job passes its own steps through `with_cleaning`."""

    split: str | None = flag(
        None,
        "the split to write: the input's name (default: train), or the one to take if it has several",
        flags.split_name,
        metavar="NAME",
        setting=False,
    )
    splits: dict[str, float] | None = flag(
        None,
        "divide the input, or its train if it has other splits",
        flags.fractions,
        metavar="train=0.9,validation=0.1",
    )
    dedupe: str | None = flag(None, "keep one of each set of copies", flags.one_of("exact", "near"))
    split_by: str | None = flag(
        None,
        "name does not keep copies together; content lets the image, and not its name, choose the split",
        flags.one_of("name", "content"),
    )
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
        not_both(self, "split", "splits")
        not_both(self, "split", "folds")
        not_both(self, "splits", "folds")
        not_both(self, "limit", "append")
        if not self.fractions:
            chosen = ["split_by"] if self.split_by != type(self).split_by else []
            refuse(self, [*chosen, "group_pattern", "stratify"], "needs --splits or --folds")
        if self.check == "header":
            needing_pixels = {
                "split_by": self.split_by == "content",
                "exclude_like": True,
                "dedupe": self.dedupe == "near",
            }
            refuse(
                self,
                [name for name, needs in needing_pixels.items() if needs],
                "compares pixels, which --check header does not decode",
            )
        if self.exclude_like and self.output and storage.same_folder(self.exclude_like, self.output):
            raise UsageError("--exclude_like names the output itself. To add only new images, use --append --dedupe.")

    @property
    def fractions(self) -> dict[str, float] | None:
        """Gives `--splits`, or what `--folds` comes to."""
        if folds := self.folds:
            return {f"fold_{number}": 1 / folds for number in range(folds)}
        return self.splits

    def _recall(self, earlier: Exclusions) -> list[Step]:
        """Gives the steps that leave out what earlier runs did."""
        steps: list[Step] = [ExcludeAgain(earlier.paths, self.input)] if earlier.paths else []
        others = [dataset for dataset in earlier.datasets if dataset != self.exclude_like]
        there = [dataset for dataset in others if snapshots.is_dataset(dataset)]
        if len(there) < len(others) and not self.exclude_like:
            raise ShardsmithError(
                f"{self.output} leaves out the images of {min({*others} - {*there})}, which is gone. Give "
                "--exclude_like its new place, or --overwrite to do without it."
            )
        if there:
            from shardsmith.selection.exclude_like import ExcludeLike  # it loads NumPy

            steps.append(ExcludeLike(there))
        return steps


def with_cleaning(job: CleaningFlags, steps: Sequence[Step] = ()) -> list[Step]:
    """Gives the steps of `--split` and of these flags, with the job's own among them."""
    return [
        *([GroupByPattern(job.group_pattern)] if job.group_pattern else []),
        AssignSplits(job.split, bool(job.fractions)),
        *exclusion(job),
        *steps,
        *whole_steps(job),
    ]


def exclusion(job: CleaningFlags) -> list[Step]:
    return [Exclude(job.exclude, job.input, job.output, job.text_encoding)] if job.exclude else []


def whole_steps(job: CleaningFlags) -> Iterator[Step]:
    if not (job.limit or job.exclude_like or job.dedupe or job.fractions):
        return
    from shardsmith.selection import dedupe, dividing, exclude_like, limit  # they load NumPy

    if job.limit:
        yield limit.Limit(job.limit)
    if job.exclude_like:
        yield exclude_like.ExcludeLike([job.exclude_like])
    if job.dedupe:
        yield dedupe.Dedupe(near=job.dedupe == "near")
    if job.fractions:
        yield dividing.Divide(job.fractions, job.split_by, job.stratify, bool(job.dedupe))
