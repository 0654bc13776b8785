"""The commands that are not jobs."""
