"""The Sources, which list an input's samples."""
