"""Reads and writes file formats, with no knowledge of datasets."""
