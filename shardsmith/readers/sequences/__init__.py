"""Stateful batches from records in time order."""
