"""Exports the base class of a job of your own. See docs/extending.md."""

from shardsmith.jobs.common_flags import make_recipe
from shardsmith.jobs.job import Job
from shardsmith.selection.numbering import number_classes

__all__ = ["Job", "make_recipe", "number_classes"]
