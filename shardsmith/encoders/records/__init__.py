"""Passing existing records on, checked and described."""
