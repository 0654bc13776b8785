"""The workings of the glow, paired and segmentation jobs, and of the drop-in modules."""
