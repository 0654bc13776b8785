"""Tells which job an input is for, as `shardsmith convert` does. The sources' own layouts do the recognising."""
