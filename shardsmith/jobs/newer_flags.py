"""Keeps our newer flags apart from those that users' subclasses had first."""

import copy
from typing import TypeVar

from shardsmith import flags
from shardsmith.common.code import is_ours

J = TypeVar("J")

# Add any flag that a released job gains, unless its name could only mean what it means here.
_NEWER = frozenset(
    {"background", "bands", "columns", "dedupe", "exclude", "exclude_like", "folds", "group_pattern", "keypoints"}
    | {"input_format", "limit", "map", "pixel_range", "split_by", "stratify", "target", "tile", "tile_overlap"}
    | {"shard_format", "keep_location", "decimal_mark"}
)


def as_asked(job: J) -> J:
    """Gives the job without the newer flags that its class declares anew: its own `tile` does not ask for ours."""
    our_type = next(base for base in type(job).__mro__ if is_ours(base.__module__))
    if our_type is type(job):
        return job
    ours, theirs, asked = flags.flags_of(our_type), flags.flags_of(job), copy.copy(job)
    for name in _NEWER & ours.keys():
        if theirs.get(name) != ours[name]:
            object.__setattr__(asked, name, ours[name][1])
    return asked
