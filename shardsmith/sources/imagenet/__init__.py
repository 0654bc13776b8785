"""Reads the ILSVRC2012 download: its layouts, validation labels, boxes and counts."""
