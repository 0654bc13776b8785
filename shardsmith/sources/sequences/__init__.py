"""Lists videos and folders of frames."""
