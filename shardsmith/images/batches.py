"""Checks, hashes and signs a batch of the files that are stored as they are with nothing to note, as most are.

The kernel does all of that in one call for a usual photo. For other files, each stage runs over the whole batch while
its code is in the processor's caches. What is not plain is left to `prepare_image`, which alone rejects, mends and
converts.
"""

import itertools
from collections.abc import Iterator, Sequence

from shardsmith.errors import Unusable
from shardsmith.images import flatness, jpeg, jpeg_kernel, likeness, location, prepare
from shardsmith.images.header import Header, Identity
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import PreparedImage


def prepare_plain(files: Sequence[bytes], options: ImageOptions) -> list[PreparedImage | None]:
    """Gives what `prepare_image` would, with an identity in place of the pixels, or None if the file is not plain."""
    answers = list(zip(files, prepare.inspect_kept(files, options), strict=True))
    others = _in_stages([data for data, facts in answers if not facts], options)
    return [_from_kernel(data, facts) if facts else next(others) for data, facts in answers]


def _from_kernel(data: bytes, facts: jpeg_kernel.Inspected) -> PreparedImage | None:
    if facts.range <= flatness.NOISE:
        return None
    return _image(data, jpeg.plain_header(*facts[:3]), Identity(facts.sha256, facts.signature))


def _in_stages(files: Sequence[bytes], options: ImageOptions) -> Iterator[PreparedImage | None]:
    headers = [_header_if_kept(data, options) for data in files]
    signatures = [header and _signature(data, header, options) for data, header in zip(files, headers, strict=True)]
    digests = iter(jpeg_kernel.sha256_of_each(list(itertools.compress(files, signatures))))
    for data, header, signature in zip(files, headers, signatures, strict=True):
        yield _image(data, header, Identity(next(digests), signature)) if header and signature else None


def _image(data: bytes, header: Header, identity: Identity) -> PreparedImage:
    return PreparedImage(data, *header[:3], header, (), None, "", 3, identity)


def _header_if_kept(data: bytes, options: ImageOptions) -> Header | None:
    try:
        header = prepare.read_header(data, options.max_pixels)
        may_have_location = header.has_metadata and not options.keep_location
        is_kept = prepare.is_kept(header, options) and not (may_have_location and location.removed(data) != data)
    except Unusable:
        return None
    return header if is_kept else None


def _signature(data: bytes, header: Header, options: ImageOptions) -> bytes | None:
    """Checks a kept file. Gives None if it is not plain."""
    if options.check == "header":
        return likeness.BLANK
    pixels = prepare.flawless_pixels(data, header, options)
    if pixels is None or flatness.is_one_colour(pixels):
        return None
    return likeness.signature(pixels, header[1:3]) or likeness.BLANK
