"""Holds Shardsmith's PTransforms. Each is a thin wrapper round plain functions from `shardsmith`."""

from transforms.convert import ConvertDataset, WriteDataset
from transforms.encoding import EncodeExamples
from transforms.listing import ListSamples, TakeInventory
from transforms.planning import PlanShards
from transforms.publishing import CommitDataset
from transforms.writing import WriteShards

__all__ = [
    "CommitDataset",
    "ConvertDataset",
    "EncodeExamples",
    "ListSamples",
    "PlanShards",
    "TakeInventory",
    "WriteDataset",
    "WriteShards",
]
