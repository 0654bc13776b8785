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
        known = [each.recall and each.recall(each[0], options) for _, each in batch]
        new = iter(
            prepare_plain([each[0] for (_, each), image in zip(batch, known, strict=True) if not image], options)
        )
        plain = []
        for (sample, contents), recalled in zip(batch, known, strict=True):
            if image := recalled or next(new):
                contents.first = Prepared(contents[0], options, image)
                plain += [(sample, contents, image)] if image.is_plain else []
        if not (plain and self.serialise):
            return
        payloads = self.serialise([each[0] for each in plain], [each[2] for each in plain])
        for (sample, contents, image), payload in zip(plain, payloads, strict=True):
            if payload and image.identity and len(payload) <= max_record_bytes:
                row = {"sha256": image.identity.sha256, "image": (image.format, image.height, image.width)}
                contents.record = Record(payload, sample, (), row, None, image.identity.signature)
