"""Holds drop-in replacements for widely copied scripts."""
