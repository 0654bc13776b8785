"""Holds small helpers that every other package may use."""
