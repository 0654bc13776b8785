"""Holds an image that is decoded only if an op asks for its pixels, so that one that none changes keeps its bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardsmith import wire
from shardsmith.core.sample_files import prepare_once
from shardsmith.errors import Unusable
from shardsmith.images import likeness, prepare, tensors
from shardsmith.images.geometry import Window
from shardsmith.images.header import Header, Origin, Repair
from shardsmith.images.options import TENSOR, ImageOptions, TensorType
from shardsmith.images.prepare import Pixels, PreparedImage
from shardsmith.images.preview import preview


@dataclass(slots=True, eq=False)
class Image:
    """Holds a file, or pixels that came from one. It is upright, and no method changes it.

    A resize waits in `options` until the image is decoded or stored, since a JPEG decodes faster at a smaller size.
    """

    file: bytes
    options: ImageOptions
    location: str = ""  # of the file, for messages
    edited: Pixels | None = None  # stands in place of the file's picture
    whole: "Image | None" = None  # that it is a tile of
    _header: Header | None = None
    contents: Sequence[bytes] = ()  # of its sample, which may come with the file prepared already
    _decoded: Pixels | None = None
    _stored: PreparedImage | None = None

    @property
    def holds_values(self) -> bool:
        """Says whether it has the file's own bands and number type, in place of an 8-bit picture."""
        return self.options.encoding == TENSOR

    @property
    def header(self) -> Header:
        """Describes the file."""
        if self._header is None and self.options.encoding == TENSOR:
            self._header, _ = tensors.read_header(self.file, self.options)
        elif self._header is None:
            self._header = prepare.read_header(self.file, self.options.max_pixels)
        return self._header

    @property
    def size(self) -> tuple[int, int]:
        full = self.edited.array.shape[:2] if self.edited else prepare.full_size(self.header, self.options)
        return prepare.target_size(full, self.options)

    @property
    def pixels(self) -> np.ndarray:
        """Gives an array of shape (height, width, channels), which others share. A picture has 1 or 3 channels."""
        return self.decode().array

    def decode(self) -> Pixels:
        if self._decoded is None and self.edited:
            self._decoded = self.edited._replace(array=prepare.resized(self.edited.array, self.size, self.options))
        elif self._decoded is None:
            self._decoded = (tensors.read_values if self.holds_values else prepare.read_pixels)(self.file, self.options)
        return self._decoded

    def with_pixels(self, array: np.ndarray) -> "Image":
        """Gives another picture that came from the same file. Copies are still found by what the file shows."""
        before = self.decode()
        origin = before.source.origin or Origin(self.file)
        if origin.signature is None and not self.whole:
            origin = Origin(self.file, likeness.signature(preview(before.array), self.size))
            self._decoded = before = before._replace(source=before.source._replace(origin=origin))
        options = replace(self.options, size=None, max_side=None)
        return Image(self.file, options, self.location, before._replace(array=array), self.whole, self._header)

    def for_tiles(self, *repairs: Repair) -> "Image":
        """Gives the same picture, whose crops know it as their `whole`."""
        pixels = self.decode()
        pixels = pixels._replace(repairs=(*pixels.repairs, *repairs))
        whole = Image(self.file, replace(self.options, size=None, max_side=None), self.location, pixels)
        return replace(whole, whole=whole)

    def crop(self, window: Window) -> "Image":
        before, most = self.decode(), self.options.max_tensor_bytes
        if self.holds_values and most and math.prod(window.size) * before.array[0, 0].nbytes > most:
            kind = TensorType(before.array.dtype.name, before.array.shape[2])
            raise Unusable("oversized", f"one tile of {kind} is over --max_record_bytes")
        return self.with_pixels(window.cut(before.array))

    def resize(self, size: tuple[int, int] | None, max_side: int | None) -> "Image":
        if self.holds_values:
            raise ValueError("a tensor cannot be resized, which would change its values")
        is_pending = self.options.size or (self.options.max_side and not size)
        image = self.with_pixels(self.pixels) if is_pending else self
        options = replace(image.options, size=size, max_side=max_side)
        return Image(self.file, options, self.location, image.edited, self.whole, self._header, self.contents)

    def store(self) -> PreparedImage:
        """Gives the bytes to write. They are the file's own wherever those will do."""
        if self._stored:
            return self._stored
        if self.options.encoding == TENSOR:
            values = self.edited or tensors.read_values(self.file, self.options, is_stored_whole=True)
            data, bands = wire.tensor(values.array), values.array.shape[2]
            self._stored = self._summary(values)._replace(data=data, format="TENSOR", bands=bands)
        elif self.edited:
            self._stored = prepare.prepare_pixels(self.edited, self.options)
        else:
            self._stored = prepare_once(prepare.prepare_image, self.file, self.options, self.contents)
        return self._stored

    def summarise(self) -> PreparedImage:
        """Gives its size, its source and what it looks like, with no bytes."""
        return self._summary(self.decode())

    def _summary(self, pixels: Pixels) -> PreparedImage:
        seen = None if self.whole else preview(pixels.array)
        height, width, _ = pixels.array.shape
        return PreparedImage(b"", "RAW", height, width, pixels.source, pixels.repairs, seen)
