"""Holds the Sources, which list an input's samples."""
