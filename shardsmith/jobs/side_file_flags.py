"""Declares the flags that say how the lists and tables beside an input's images are read."""

from dataclasses import dataclass
from typing import Any

from shardsmith import flags
from shardsmith.flags import flag
from shardsmith.jobs.cleaning_flags import CleaningFlags
from shardsmith.sources.side_files.evidence import SideFiles


def _patterns(value: Any) -> tuple[str, ...]:
    items = tuple(str(item).strip() for item in (value if isinstance(value, list | tuple) else str(value).split(",")))
    if not items or not all(items):
        raise ValueError("expected the names of files, such as train1.txt,test1.txt, or none")
    return items


def _split_values(value: Any) -> dict[str, str]:
    pairs = list(value.items() if isinstance(value, dict) else (item.split("=") for item in _patterns(value)))
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("expected values with their splits, such as 1=train,0=test")
    return {str(cell).strip(): flags.split_name(split) for cell, split in pairs}


@dataclass(frozen=True, kw_only=True)
class SideFileFlags(CleaningFlags):
    side_files: tuple[str, ...] | None = flag(
        None,
        "the only lists and tables beside the images to read, by name or glob (default: all that name them)",
        _patterns,
        metavar="A,B|none",
        setting=False,
    )
    split_values: dict[str, str] | None = flag(
        None, "the splits that a side file's numbers stand for", _split_values, metavar="1=train,0=test", setting=False
    )


def side_files_of(job: SideFileFlags, *read_elsewhere: str | None) -> SideFiles:
    return SideFiles(
        input=job.input,
        chosen=job.side_files,
        split_values=job.split_values or {},
        offers_columns=getattr(job, "wanted", True) is None,
        text_encoding=job.text_encoding,
        read_elsewhere=(job.exclude, *read_elsewhere),
    )
