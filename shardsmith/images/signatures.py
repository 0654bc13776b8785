"""Says what a file is that we cannot read as an image."""

import re

from shardsmith.errors import Unusable

HEIC = re.compile(rb"....ftyp(?:....){0,12}?he[iv][cxms]", re.DOTALL)
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
EXR = b"\x76\x2f\x31\x01"

_CONVERT = "; save it as PNG or JPEG"
_TEXT = rb"(?:\xef\xbb\xbf)?\s*"

# By the file's first bytes, in order: the reason and the detail.
_KINDS = (
    (HEIC.pattern + rb"|....ftypavi[fs]|RIFF....WEBP|II[*+]\0|MM\0[*+]|GIF8", "damaged", "its header cannot be read"),
    (rb"....JXL |\xff\x0a", "unsupported", "a JPEG XL image" + _CONVERT),
    (re.escape(EXR), "unsupported", "an OpenEXR image, which only `shardsmith paired` reads"),
    (rb"#\?(?:RADIANCE|RGBE)", "unsupported", "a Radiance HDR image" + _CONVERT),
    (rb"8BPS", "unsupported", "a Photoshop document" + _CONVERT),
    (rb".{128}DICM", "unsupported", "a DICOM file; export its pixels as PNG or TIFF"),
    (rb"\0\0\x01\0[^\0]\0", "unsupported", "a Windows icon" + _CONVERT),
    (rb"....ftypcrx |FUJIFILMCCD|IIRO|IIU\0", "unsupported", "a camera's raw file" + _CONVERT),
    (rb"....ftypm[is]f1", "unsupported", "a HEIF image that is neither HEIC nor AVIF" + _CONVERT),
    (rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ", "not_an_image", "a video, which `shardsmith sequences` reads"),
    (_TEXT + rb"(?i:<!doctype html|<html|<head)", "not_an_image", "a web page, as a failed download leaves"),
    (_TEXT + rb"(?:<[?!].*)?<svg", "unsupported", "an SVG drawing" + _CONVERT),
    (rb"version https://git-lfs", "not_an_image", "a Git LFS pointer; fetch the image with `git lfs pull`"),
    (rb"%PDF", "not_an_image", "a PDF document; save its pages as images"),
    (rb"PK\x03\x04|\x1f\x8b", "not_an_image", "a zip or gzip file; unpack it"),
    (rb"\x93NUMPY", "not_an_image", "a NumPy array; save it as PNG or TIFF"),
    (rb"\0{512}", "damaged", "it starts with nothing but zeros, as an unfinished copy does"),
)


def explain(data: bytes) -> Unusable:
    for pattern, reason, detail in _KINDS:
        if re.match(pattern, data[:1024], re.DOTALL):
            return Unusable(reason, detail)
    return Unusable("not_an_image", f"no known image format starts with {data[:12]!r}")
