"""Exports the values that a job or a part of your own hands to the engine."""

from shardsmith.core.samples import Fact, Ignored, Listed, NewShard, Outcome, Record, Rejection, Sample, Skipped
from shardsmith.images.header import Repair

__all__ = ["Fact", "Ignored", "Listed", "NewShard", "Outcome", "Record", "Rejection", "Repair", "Sample", "Skipped"]
