"""An image and its mask as the Example that DeepLab or iDS reads."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardsmith.core.samples import Record, Sample
from shardsmith.dataset.schema import Field, Schema
from shardsmith.errors import Unusable
from shardsmith.formats import wire
from shardsmith.images.options import ImageOptions

if TYPE_CHECKING:
    import numpy as np

    from shardsmith.images.prepare import PreparedImage

LAYOUTS = ("deeplab", "ids-float", "ids-jpeg")
_MASK = "image/segmentation/class/encoded"


def schema(layout: str, size: tuple[int, int] | None) -> Schema:
    if layout == "deeplab":
        sides = size or ("image/height", "image/width")
        fields = {
            "image": Field("image/encoded", "uint8", (*sides, 3), "image"),
            "mask": Field(_MASK, "uint8", (*sides, 1), "image"),
            "filename": Field("image/filename", "string"),
        }
    else:
        sides = size or ("height", "width")
        dtype, encoding = ("float32", "tensor") if layout == "ids-float" else ("uint8", "image_tensor")
        fields = {
            "image": Field("image", dtype, (*sides, 3), encoding),
            "mask": Field("label", "int32", (*sides, 1), "tensor"),
        }
    return Schema(fields, supervised=("image", "mask"))


def encode(
    layout: str, sample: Sample, contents: Sequence[bytes], options: ImageOptions, colours: bytes | None
) -> Record:
    import numpy as np

    from shardsmith.images import masks, prepare

    if layout == "ids-float":
        options = dataclasses.replace(options, encoding="raw")
    image = prepare.prepare_image(contents[0], options)
    if layout == "ids-jpeg":
        image = _with_three_channels(image)
    try:
        ids = masks.read_mask(contents[1], image.source, (image.height, image.width), options, colours)[..., np.newaxis]
        features = _deeplab(sample, image, ids) if layout == "deeplab" else _ids(image, ids)
    except Unusable as fault:
        raise Unusable(fault.reason, fault.detail, sample.files[1].location) from None
    return Record(wire.example(features), sample, image.repairs, image=image)


def _with_three_channels(image: "PreparedImage") -> "PreparedImage":
    """iDS decodes whatever channels there are and reshapes them to three. PNG keeps the pixels as they were."""
    import numpy as np

    from shardsmith.images import channels, geometry, png, prepare

    header = prepare.read_header(image.data, image.height * image.width)
    if channels.is_plain_rgb(image.data, header):
        return image
    as_stored = ImageOptions(apply_exif=False, max_pixels=image.height * image.width)
    pixels = geometry.to_rgb(prepare.read_pixels(image.data, as_stored).array)
    repairs = image.repairs + channels.repairs_for_rgb(image.data, header)
    return image._replace(data=png.encode(np.ascontiguousarray(pixels)), format="PNG", repairs=repairs)


def _deeplab(sample: Sample, image: "PreparedImage", ids: "np.ndarray") -> dict[str, wire.Feature]:
    import numpy as np

    from shardsmith.images import png

    if ids.dtype != np.uint8 and not 0 <= ids.min() <= ids.max() <= 255:
        detail = f"ids from {ids.min()} to {ids.max()} do not fit DeepLab's 8 bits; the ids layouts hold them"
        raise Unusable("unsupported", detail)
    return {
        "image/encoded": wire.bytes_feature(image.data),
        "image/filename": wire.bytes_feature(os.path.splitext(sample.key)[0]),
        "image/format": wire.bytes_feature(image.format.lower()),
        "image/height": wire.int64_feature(image.height),
        "image/width": wire.int64_feature(image.width),
        "image/channels": wire.int64_feature(3),
        _MASK: wire.bytes_feature(png.encode(np.ascontiguousarray(ids, np.uint8))),
        "image/segmentation/class/format": wire.bytes_feature("png"),
    }


def _ids(image: "PreparedImage", ids: "np.ndarray") -> dict[str, wire.Feature]:
    import numpy as np

    if image.format == "RAW":
        pixels = np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)
        stored = wire.tensor(pixels.astype(np.float32))
    else:
        stored = wire.string_tensor(image.data)
    return {
        "image": wire.bytes_feature(stored),
        "label": wire.bytes_feature(wire.tensor(ids.astype(np.int32))),
        "height": wire.int64_feature(image.height),
        "width": wire.int64_feature(image.width),
        "depth": wire.int64_feature(3),
    }
