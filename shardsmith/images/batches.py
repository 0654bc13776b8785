"""Checks, hashes and signs a batch of the files that are stored as they are with nothing to note, as most are.

Each stage runs over the whole batch while its code is in the processor's caches. Any other file is left to
`prepare_file`, which alone rejects, mends and converts.
"""

from collections.abc import Mapping, Sequence

from shardsmith.errors import Unusable
from shardsmith.images import flatness, jpeg_kernel, likeness, location, prepare
from shardsmith.images.header import Header, Identity
from shardsmith.images.likeness import Thumbnail
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import PreparedImage


def prepare_plain(files: Sequence[bytes], options: ImageOptions) -> list[PreparedImage | None]:
    """Gives what `prepare_image` would, with an identity in place of the pixels, or None if the file is not plain."""
    headers = [_header_if_kept(data, options) for data in files]
    kept = {number: (files[number], header) for number, header in enumerate(headers) if header}
    thumbnails = dict.fromkeys(kept) if options.check == "header" else _thumbnails(kept, options)
    images: list[PreparedImage | None] = [None] * len(files)
    if thumbnails:
        digests = jpeg_kernel.sha256_of_each([files[number] for number in thumbnails])
        signatures = likeness.signatures(list(thumbnails.values()))
        for number, digest, signature in zip(thumbnails, digests, signatures, strict=True):
            (data, header), identity = kept[number], Identity(digest, signature.tobytes())
            images[number] = PreparedImage(data, *header[:3], header, (), None, "", 3, identity)
    return images


def _header_if_kept(data: bytes, options: ImageOptions) -> Header | None:
    try:
        header = prepare.read_header(data, options.max_pixels)
        may_have_location = header.has_metadata and not options.keep_location
        is_kept = prepare.is_kept(header, options) and not (may_have_location and location.removed(data) != data)
    except Unusable:
        return None
    return header if is_kept else None


def _thumbnails(kept: Mapping[int, tuple[bytes, Header]], options: ImageOptions) -> dict[int, Thumbnail | None]:
    """Checks the files, and keeps of each plain one only a thumbnail, since a small file can hold many pixels."""
    seen = prepare.flawless_pixels(list(kept.values()), options)
    return {
        number: likeness.thumbnail(pixels, header[1:3])
        for (number, (_, header)), pixels in zip(kept.items(), seen, strict=True)
        if pixels is not None and not flatness.is_one_colour(pixels)
    }
