"""Exports the values with which a job of your own says what its records hold."""

from shardsmith.dataset.schema import BOXES, Field, Schema

__all__ = ["BOXES", "Field", "Schema"]
