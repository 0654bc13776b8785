"""Recordings as ordered records, and the stateful batches that are read from them."""
