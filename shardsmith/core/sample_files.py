"""Holds a sample's bytes with what is known of its images, so that none is checked, hashed or resized twice."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shardsmith.images.options import ImageOptions
from shardsmith.samples import Record

if TYPE_CHECKING:
    from shardsmith.images.prepare import PreparedImage

Recall = Callable[[bytes, ImageOptions], "PreparedImage | None"]
"""Gives what the first pass has made of these very bytes, by these options."""


class Prepared(NamedTuple):
    """Holds an image's file, and what some options have made of it."""

    file: bytes
    options: ImageOptions
    image: "PreparedImage"


class SampleFiles(list[bytes]):
    """Holds the bytes of a sample's files, and the work on its images that `prepare_once` need not repeat."""

    first: Prepared | None = None  # the first file, if `PlainImages` has prepared it ahead of the encoder
    record: Record | None = None  # if that has finished it too, as `without_pixels` leaves one
    recall: Recall | None = None  # in the write, if the first pass has handed anything over
    prepared: list[Prepared] | None = None  # in the first pass, all that it can hand over


def prepared_ahead(contents: Sequence[bytes], file: bytes, options: ImageOptions) -> "PreparedImage | None":
    first = contents.first if isinstance(contents, SampleFiles) else None
    # A user's loader may have put other bytes in the file's place.
    return first.image if first and first.file is file and first.options == options else None


def prepare_once(
    prepare: Callable[[bytes, ImageOptions], "PreparedImage"],
    file: bytes,
    options: ImageOptions,
    contents: Sequence[bytes],
) -> "PreparedImage":
    """Gives `prepare(file, options)` for an image in a sample's `contents`, which may have it already.

    It is known by its bytes and the options, so a job must use one `prepare` throughout. It may lack `decoded`.
    """
    if not isinstance(contents, SampleFiles):
        return prepare(file, options)
    if known := prepared_ahead(contents, file, options) or (contents.recall and contents.recall(file, options)):
        return known
    if contents.prepared is None:
        return prepare(file, options)
    from shardsmith.images.identifying import identified  # late, so that `--help` loads no NumPy

    contents.prepared.append(Prepared(file, options, image := identified(prepare(file, options))))
    return image
