"""Makes stateful batches from records in time order."""
