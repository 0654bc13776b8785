"""Describes what lies in an output folder: the manifest, the schema and the side files."""
