"""Holds the Encoders, which turn samples into records."""
