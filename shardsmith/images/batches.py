"""Checks, hashes and signs a batch of the files that are stored as they are with nothing to note, as most are.

Each stage runs over the whole batch while its code is in the processor's caches. Any other file is left to
`prepare_file`, which alone rejects, mends and converts.
"""

from collections.abc import Sequence

from shardsmith.errors import Unusable
from shardsmith.images import flatness, jpeg_kernel, likeness, location, prepare
from shardsmith.images.header import Header, Identity
from shardsmith.images.likeness import Thumbnail
from shardsmith.images.options import TENSOR, ImageOptions
from shardsmith.images.prepare import PreparedImage


def prepare_plain(
    files: Sequence[bytes], options: ImageOptions, known: Sequence[Identity | None]
) -> list[PreparedImage | None]:
    """Gives what `prepare_image` would, with an identity in place of the pixels, or None if the file is not plain.

    A file whose identity is `known` has been found plain before, and only its header is read.
    """
    if options.encoding == TENSOR:
        return [None] * len(files)
    headers = [_header(data, options) for data in files]
    thumbnails: dict[int, Thumbnail | None] = {}
    for number, header in enumerate(headers):
        if header and not known[number]:
            is_plain, thumbnail = _check(files[number], header, options)
            if is_plain:
                thumbnails[number] = thumbnail
    identities = list(known)
    if thumbnails:
        digests = jpeg_kernel.sha256_of_each([files[number] for number in thumbnails])
        signatures = likeness.signatures(list(thumbnails.values()))
        for number, digest, signature in zip(thumbnails, digests, signatures, strict=True):
            identities[number] = Identity(digest, signature.tobytes())
    return [
        header and identity and PreparedImage(data, *header[:3], header, (), None, "", 3, identity)
        for data, header, identity in zip(files, headers, identities, strict=True)
    ]


def _header(data: bytes, options: ImageOptions) -> Header | None:
    try:
        return prepare.read_header(data, options.max_pixels)
    except Unusable:
        return None


def _check(data: bytes, header: Header, options: ImageOptions) -> tuple[bool, Thumbnail | None]:
    """Says whether a file is plain. It keeps only a thumbnail, since a small file can hold many pixels."""
    if not prepare.is_kept(header, options):
        return False, None
    try:
        if header.has_metadata and not options.keep_location and location.removed(data) != data:
            return False, None
        if options.check == "header":
            return True, None
        pixels = prepare.flawless_pixels(data, header, options)
    except Unusable:
        return False, None
    if pixels is None or flatness.is_one_colour(pixels):
        return False, None
    return True, likeness.thumbnail(pixels, header[1:3])
