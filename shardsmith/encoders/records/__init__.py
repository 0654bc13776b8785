"""Passes existing records on, checked and described."""
