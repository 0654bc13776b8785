"""The base class of a job of your own. See docs/extending.md."""

from shardsmith.jobs.job import Job, number_classes

__all__ = ["Job", "number_classes"]
