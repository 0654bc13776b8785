"""Helpers for reading what the `ssd` job wrote."""
