"""Stores a network's output in place of each image, for `--model`."""
