"""Label tables as the input of `classification`."""
