"""Holds the commands that are not jobs."""
