"""Helps to read what the `ssd` job wrote."""
