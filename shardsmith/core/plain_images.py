"""Takes the common case a batch at a time: a sound image that is stored as it is, with nothing to note.

`map_samples` does this ahead of the encoder, which then finds the work done in the sample's SampleFiles.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardsmith.core.sample_files import Prepared, SampleFiles
from shardsmith.images.options import ImageOptions
from shardsmith.samples import Record, Sample

if TYPE_CHECKING:
    from shardsmith.images.prepare import PreparedImage


class PlainImages(NamedTuple):
    """Says of an encoder that each sample's first file is an image, which it stores by these options."""

    options: ImageOptions
    # Gives the payloads of samples with plain images, or None for one whose row or logs need more than its image.
    serialise: "Callable[[Sequence[Sample], Sequence[PreparedImage]], Sequence[bytes | None]] | None" = None

    def fill_in(self, batch: Sequence[tuple[Sample, SampleFiles]], max_record_bytes: int) -> None:
        from shardsmith.images.batches import prepare_plain  # late, so that `--help` loads no NumPy

        options = self.options
        for _, contents in batch:
            if image := contents.recall and contents.recall(contents[0], options):
                contents.first = Prepared(contents[0], options, image)
        unseen = [contents for _, contents in batch if not contents.first]
        for contents, image in zip(unseen, prepare_plain([each[0] for each in unseen], options), strict=True):
            contents.first = image and Prepared(contents[0], options, image)
        plain = [(sample, each, each.first.image) for sample, each in batch if each.first and each.first.image.is_plain]
        if not (plain and self.serialise):
            return
        payloads = self.serialise([each[0] for each in plain], [each[2] for each in plain])
        for (sample, contents, image), payload in zip(plain, payloads, strict=True):
            if payload and image.identity and len(payload) <= max_record_bytes:
                row = {"sha256": image.identity.sha256, "image": (image.format, image.height, image.width)}
                contents.record = Record(payload, sample, (), row, None, image.identity.signature)
