"""Runs the user's function of `--map` between an encoder and the shard."""
