"""Expands brace patterns, such as `train-{000..123}.tar` and `{train,val}`, which usually name WebDataset's shards."""

import re

from shardsmith.errors import UsageError

_BRACES = re.compile(r"\{([0-9]{1,18}\.\.[0-9]{1,18}|[^{},]*,[^{}]*)\}")
_MOST_NAMES = 1_000_000
_MOST_BRACES = 20  # bracex recurses at each, and so many pairs give too many names anyway


def start_of(pattern: str) -> int | None:
    """Gives the place of the first braces, or None if there are none."""
    return found.start() if (found := _BRACES.search(pattern)) else None


def expand(pattern: str) -> list[str]:
    """Gives the names that a shell would make of the pattern."""
    import bracex

    if pattern.count("{") > _MOST_BRACES:
        raise UsageError(f"{pattern:.80}... has more than {_MOST_BRACES} braces. Give a folder or a glob.")
    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_NAMES)
    except bracex.ExpansionLimitException:
        raise UsageError(f"{pattern} stands for more than {_MOST_NAMES:,} names. Give a folder or a glob.") from None
