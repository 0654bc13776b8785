"""Takes the common case a batch at a time: a sound image that is stored as it is, with nothing to note.

`map_samples` does this ahead of the encoder, which then finds the work done in the sample's SampleFiles.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardsmith.images.options import ImageOptions
from shardsmith.samples import Record, Sample

if TYPE_CHECKING:
    from shardsmith.images.prepare import PreparedImage


class SampleFiles(list[bytes]):
    """Holds the bytes of a sample's files, and what has been made of the first already."""

    image: "PreparedImage | None" = None  # from the first pass, or else from the batch
    options: ImageOptions | None = None  # by which that is prepared
    record: Record | None = None  # finished, as `without_pixels` leaves one


def checked_image(contents: Sequence[bytes], options: ImageOptions) -> "PreparedImage | None":
    """Gives what these options make of the first file, if that work has been done."""
    if not (isinstance(contents, SampleFiles) and (image := contents.image) and contents.options == options):
        return None
    file = image.source.origin.file if image.source.origin else image.data
    return image if file is contents[0] else None  # a user's loader may have put other bytes there


class PlainImages(NamedTuple):
    """Says of an encoder that each sample's first file is an image, which it stores by these options."""

    options: ImageOptions
    # Gives the payloads of samples with plain images, or None for one whose row or logs need more than its image.
    serialise: "Callable[[Sequence[Sample], Sequence[PreparedImage]], Sequence[bytes | None]] | None" = None

    def fill_in(self, batch: Sequence[tuple[Sample, SampleFiles]], max_record_bytes: int) -> None:
        from shardsmith.images.batches import prepare_plain  # late, so that `--help` loads no NumPy

        unseen = [contents for _, contents in batch if not contents.image]
        for contents, image in zip(unseen, prepare_plain([each[0] for each in unseen], self.options), strict=True):
            contents.image = image
        plain = [(sample, each, each.image) for sample, each in batch if each.image and each.image.is_plain]
        if not (plain and self.serialise):
            return
        payloads = self.serialise([each[0] for each in plain], [each[2] for each in plain])
        for (sample, contents, image), payload in zip(plain, payloads, strict=True):
            if payload and image.identity and len(payload) <= max_record_bytes:
                row = {"sha256": image.identity.sha256, "image": (image.format, image.height, image.width)}
                contents.record = Record(payload, sample, (), row, None, image.identity.signature)
