"""Takes from an image's pixels all that the dataset notes of them, so that they need not be kept."""

import numpy as np

from shardsmith.images import flatness, likeness
from shardsmith.images.header import Header, Identity
from shardsmith.images.prepare import PreparedImage


def signature_of(source: Header, pixels: np.ndarray | None, size: tuple[int, int]) -> bytes | None:
    """Gives the signature that a conversion has taken of the whole picture, or else that of the stored pixels."""
    if source.origin and source.origin.signature:
        return source.origin.signature
    return None if pixels is None else likeness.signature(pixels, size)


def identified(image: PreparedImage) -> PreparedImage:
    """Gives the image with an identity in place of `decoded`, and with all its signs."""
    if image.identity:
        return image
    signature = signature_of(image.source, image.decoded, (image.height, image.width)) or likeness.BLANK
    identity = Identity(image.sha256, signature, image.source_sha256 if image.source.origin else "")
    source = image.source._replace(signs=flatness.signs_of(image))
    return image._replace(source=source, decoded=None, identity=identity)
