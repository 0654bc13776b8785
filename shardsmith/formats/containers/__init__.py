"""Holds the Formats that a dataset's shards can have. docs/readers.md describes each."""

from shardsmith.formats.containers.array_record import ArrayRecord
from shardsmith.formats.containers.webdataset import WebDataset
from shardsmith.formats.framing import Format
from shardsmith.formats.tfrecord import TFRecord

DEFAULT = TFRecord.name
NAMES = (DEFAULT, ArrayRecord.name, WebDataset.name)


def format_named(name: str, compression: str = "none") -> Format:
    """Gives the Format of this name. Only TFRecord takes a compression."""
    formats: list[Format] = [TFRecord(compression), ArrayRecord(), WebDataset()]
    return {each.name: each for each in formats}[name]
