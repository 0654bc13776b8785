"""Lists images and their segmentation masks."""
