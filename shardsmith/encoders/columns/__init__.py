"""Stores further columns as typed features."""
