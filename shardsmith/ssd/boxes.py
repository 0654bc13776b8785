"""From a batch's box codes back to corners."""

from shardsmith.formats.ssd.boxes import decode

__all__ = ["decode"]
