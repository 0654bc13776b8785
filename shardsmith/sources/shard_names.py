"""Tells from their names whether a folder has all of its shards, and says when one of them names no split."""

import re
from collections import defaultdict
from collections.abc import Iterable

from shardsmith.errors import ShardsmithError

# train-00003-of-00008, with Hugging Face's digest or not, and WebDataset's shard-000003.tar.
_ONE_OF = re.compile(r"(?P<stem>.*[-_])(?P<number>\d{1,6})[-_]of[-_](?P<total>\d{1,6})(-[0-9a-f]{8,})?(?P<end>\D*)")
_PADDED = re.compile(r"(?P<stem>.*[-_./])(?P<number>0\d{2,7})(?P<total>)(?P<end>\.(tar|tfrecords?|parquet))")


def check_complete(paths: Iterable[str]) -> None:
    """Raises at a gap in the numbers, or if there are fewer than the names say. They may count from 0 or from 1."""
    numbers: dict[str, set[int]] = defaultdict(set)
    totals: dict[str, int] = defaultdict(int)
    for path in paths:
        if found := _ONE_OF.fullmatch(path) or _PADDED.fullmatch(path):
            pattern = f"{found['stem']}*{found['end']}"
            numbers[pattern].add(int(found["number"]))
            totals[pattern] = max(totals[pattern], int(found["total"] or 0))  # an append raises the total
    for pattern, seen in sorted(numbers.items()):
        if len(seen) < (total := totals[pattern] or max(seen) - min(seen) + 1):
            raise ShardsmithError(
                f"The input has only {len(seen):,} of the {total:,} files {pattern}. Fetch the others, or give that "
                "glob as --input to convert those that are there."
            )


def no_split_in_name(shard: str) -> ShardsmithError:
    return ShardsmithError(
        f"The name of {shard} gives no split, and those beside it do. Rename it, or give --input a glob that leaves "
        "it out and convert it by itself with --split."
    )
