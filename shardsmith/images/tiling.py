"""Covers an image with tiles of one size."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class Window(NamedTuple):
    """Says where a tile lies in its image, in pixels. It overhangs only an image that is smaller than itself."""

    top: int
    left: int
    height: int
    width: int

    def cut(self, values: "np.ndarray", fill: int = 0) -> "np.ndarray":
        """Gives this part of an array of shape (height, width, bands), with `fill` wherever it overhangs."""
        import numpy as np

        part = values[self.top : self.top + self.height, self.left : self.left + self.width]
        below, beside = self.height - part.shape[0], self.width - part.shape[1]
        return np.pad(part, ((0, below), (0, beside), (0, 0)), constant_values=fill) if below or beside else part


@dataclass(frozen=True)
class Tiling:
    size: tuple[int, int]
    overlap: int = 0

    def windows(self, height: int, width: int) -> Iterator[Window]:
        """Goes row by row. The last row and the last column are moved back, so that they end where the image does."""
        corners = itertools.product(self._starts(height, self.size[0]), self._starts(width, self.size[1]))
        return (Window(top, left, *self.size) for top, left in corners)

    def stored_pixels(self, height: int, width: int) -> int:
        rows, columns = self.size
        return len(self._starts(height, rows)) * rows * len(self._starts(width, columns)) * columns

    @property
    def growth(self) -> float:
        """Says how many times the overlap has each pixel of a large image stored."""
        height, width = self.size
        return height * width / ((height - self.overlap) * (width - self.overlap))

    def _starts(self, length: int, side: int) -> list[int]:
        last = max(0, length - side)
        return [*range(0, last, side - self.overlap), last]
