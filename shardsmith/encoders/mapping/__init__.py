"""`--map`: a user's function between an encoder and the shard."""
