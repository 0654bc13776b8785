"""What a job asks to be done with each image."""

from dataclasses import dataclass

ENCODINGS = ("keep", "jpeg", "png", "raw")
DEFAULT_QUALITY = 95
DEFAULT_MAX_PIXELS = 128_000_000


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    encoding: str = "keep"
    quality: int | None = None  # with "jpeg", giving one re-encodes even files that are JPEG already
    max_side: int | None = None
    size: tuple[int, int] | None = None  # height and width, after a centre crop
    apply_exif: bool = True
    check: str = "full"
    max_pixels: int = DEFAULT_MAX_PIXELS
