"""Takes the common case a batch at a time: a sound image that is stored as it is, with nothing to note.

`map_samples` does this ahead of the encoder, which then finds the work done in the sample's SampleFiles.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardsmith.images.header import Identity
from shardsmith.images.options import ImageOptions
from shardsmith.samples import Record, Sample

if TYPE_CHECKING:
    from shardsmith.images.prepare import PreparedImage


class SampleFiles(list[bytes]):
    """Holds the bytes of a sample's files, and what has been made of the first if it is a plain image."""

    identity: Identity | None = None  # from the first pass, or else from the batch
    image: "PreparedImage | None" = None
    record: Record | None = None  # finished, as `without_pixels` leaves one


def checked_image(contents: Sequence[bytes]) -> "PreparedImage | None":
    image = contents.image if isinstance(contents, SampleFiles) else None
    return image if image and image.data is contents[0] else None


class PlainImages(NamedTuple):
    """Says of an encoder that each sample's first file is an image, which it stores by these options."""

    options: ImageOptions
    # Gives the payloads of samples with plain images, or None for one whose row or logs need more than its image.
    serialise: "Callable[[Sequence[Sample], Sequence[PreparedImage]], Sequence[bytes | None]] | None" = None

    def fill_in(self, batch: Sequence[tuple[Sample, SampleFiles]], max_record_bytes: int) -> None:
        from shardsmith.images.batches import prepare_plain  # late, so that `--help` loads no NumPy

        found = prepare_plain([each[0] for _, each in batch], self.options, [each.identity for _, each in batch])
        plain = [(sample, contents, image) for (sample, contents), image in zip(batch, found, strict=True) if image]
        samples, images = [each[0] for each in plain], [each[2] for each in plain]
        payloads = self.serialise(samples, images) if self.serialise else [None] * len(plain)
        for (sample, contents, image), payload in zip(plain, payloads, strict=True):
            assert image.identity
            contents.image, contents.identity = image, image.identity
            if payload and len(payload) <= max_record_bytes:
                row = {"sha256": image.identity.sha256, "image": (image.format, image.height, image.width)}
                contents.record = Record(payload, sample, (), row, None, image.identity.signature)
