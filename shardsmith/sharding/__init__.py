"""Holds the Shardings, which decide each record's shard and place."""
