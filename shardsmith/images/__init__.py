"""Checks, decodes and converts images. The format always comes from the content, never the name."""

EXTENSIONS = frozenset(
    "jpg jpeg jpe jfif png apng webp bmp gif tif tiff avif jp2 pbm pgm ppm pnm heic heif hif jxl".split()  # noqa: SIM905
)
"""Files named so are converted or rejected. Any other file is ignored."""
