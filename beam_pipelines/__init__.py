"""Holds what users run: one module per job, the command line and the launcher."""
