"""Holds the Steps, which choose samples and their splits, and the ways to number classes."""
