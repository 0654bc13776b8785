"""An image as the Example that Glow reads. Files are tiny and many, so what can be is prepared once."""

from shardsmith.core.samples import Record, Sample
from shardsmith.errors import Unusable
from shardsmith.formats import wire
from shardsmith.images import channels, geometry, prepare
from shardsmith.images.options import ImageOptions
from shardsmith.images.small_png import SmallPngReader


class GlowEncoder:
    def __init__(self, res: int, resize: bool, max_pixels: int) -> None:
        self._res = res
        self._options = ImageOptions(size=(res, res) if resize else None, max_pixels=max_pixels)
        self._shortcut = SmallPngReader(res, res) if res * res <= max_pixels else None
        self._shape = wire.int64_list((res, res, 3))

    def encode(self, sample: Sample, data: bytes) -> Record:
        image = (self._shortcut and self._shortcut.read(data)) or self._convert(data)
        features = {
            "data": wire.bytes_feature(geometry.to_rgb(image.array).tobytes()),
            "label": wire.int64_feature(sample.labels[0] if sample.labels else 0),
            "shape": self._shape,
        }
        return Record(wire.example(features), sample, image.repairs, image=image)

    def _convert(self, data: bytes) -> prepare.Pixels:
        image = prepare.read_pixels(data, self._options)
        height, width = image.array.shape[:2]
        if (height, width) != (self._res, self._res):
            raise Unusable("wrong_size", f"it is {width}x{height}, not {self._res}x{self._res}; --resize would fit it")
        return image._replace(repairs=image.repairs + channels.repairs_for_rgb(data, image.source))
