"""Reads written records back: for training, for checking and for looking at."""
