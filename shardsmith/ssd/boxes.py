"""Exports `decode`, which turns a batch's box codes back into corners."""

from shardsmith.formats.ssd.boxes import decode

__all__ = ["decode"]
