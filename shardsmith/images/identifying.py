"""Takes from an image's pixels all that the dataset notes of them, so that they need not be kept."""

from shardsmith.images import flatness, likeness
from shardsmith.images.header import Identity
from shardsmith.images.prepare import PreparedImage


def identified(image: PreparedImage) -> PreparedImage:
    """Gives the image with an identity in place of `decoded`, and with all its signs."""
    if image.identity:
        return image
    origin = image.source.origin
    signature = origin and origin.signature
    if not signature and image.decoded is not None:
        signature = likeness.signature(image.decoded, (image.height, image.width))
    identity = Identity(image.sha256, signature or likeness.BLANK, image.source_sha256 if origin else "")
    source = image.source._replace(signs=flatness.signs_of(image))
    return image._replace(source=source, decoded=None, identity=identity)
