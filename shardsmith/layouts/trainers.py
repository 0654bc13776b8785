"""Lists the keys that each trainer reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardsmith import wire
from shardsmith.features import Image
from shardsmith.formats import record_keys as keys
from shardsmith.images import channels, geometry, png, prepare
from shardsmith.images.identifying import identified
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import PreparedImage
from shardsmith.layouts.layout import Layout
from shardsmith.schema import Field

_TILE = {
    "tile_top": keys.TILE + "top",
    "tile_left": keys.TILE + "left",
    "source_height": keys.TILE + "source_height",
    "source_width": keys.TILE + "source_width",
    "source_key": keys.TILE_SOURCE,
}
_IMAGE = {
    "image": keys.ENCODED,
    "image.format": keys.FORMAT,
    "image.height": keys.HEIGHT,
    "image.width": keys.WIDTH,
    "filename": keys.FILENAME,
    **_TILE,
}

CLASSIFICATION = Layout(
    _IMAGE
    | {
        "image.channels": keys.CHANNELS,
        "image.sha256": keys.SHA256,
        "vector": keys.VECTOR,
        "labels": keys.LABEL,
        "class_names": keys.TEXT,
    },
    spell_format=str.upper,
)

OBJECT_DETECTION_API = Layout(
    _IMAGE
    | {
        "image.sha256": keys.SHA256,
        "source_id": keys.SOURCE_ID,
        **{f"boxes.{side}": key for side, key in enumerate(keys.BOX_SIDES)},
        "labels": keys.OBJECT_LABEL,
        "class_names": keys.OBJECT_TEXT,
        "areas": keys.OBJECT + "area",
        "is_crowd": keys.OBJECT + "is_crowd",
        "group_of": keys.OBJECT + "group_of",
        "difficult": keys.OBJECT + "difficult",
        "truncated": keys.OBJECT + "truncated",
        "boxes.view": keys.OBJECT + "view",
        "masks": keys.OBJECT_MASK,
        "keypoints.0": keys.KEYPOINT + "y",
        "keypoints.1": keys.KEYPOINT + "x",
        "keypoint_visibility": keys.KEYPOINT + "visibility",
        "keypoints.num": keys.KEYPOINT + "num",
        "keypoints.names": keys.KEYPOINT + "text",
    }
)

DEEPLAB = Layout(_IMAGE | {"image.channels": keys.CHANNELS, "mask": keys.MASK, "mask.format": keys.MASK_FORMAT})


class _Ids(Layout):
    """iDS wraps an image in a tensor: float pixels if it is `raw`, and otherwise a file with three channels."""

    def store_image(self, image: Image) -> tuple[PreparedImage, bytes]:
        prepared = image.store()
        if prepared.format == "RAW":
            pixels = np.frombuffer(prepared.data, np.uint8).reshape(prepared.height, prepared.width, 3)
            return prepared, wire.tensor(pixels.astype(np.float32))
        if image.edited and image.header.grey and image.pixels.shape[2] == 3:  # a PNG, as it is when unchanged
            prepared = prepare.prepare_pixels(image.edited, replace(image.options, encoding="png"))
        # Whether it is flat is settled first, since that may take the JPEG.
        prepared = _with_three_channels(prepared if image.edited else identified(prepared), image.options)
        return prepared, wire.string_tensor(prepared.data)

    def image_encoding(self, field: Field) -> Field:
        if field.encoding == "raw":
            return replace(field, dtype="float32", encoding="tensor")
        return replace(field, encoding="image_tensor")


IDS = _Ids(
    {"image": "image", "image.height": "height", "image.width": "width", "image.channels": "depth", "mask": "label"}
    | _TILE
)


def for_tuples(names: Sequence[str]) -> Layout:
    """Gives each image of a tuple the usual keys, under its own name."""
    attributes = {f"{name}.{each}": f"{name}/{each}" for name in names for each in ("format", "height", "width")}
    return Layout({name: f"{name}/encoded" for name in names} | attributes)


def _with_three_channels(image: PreparedImage, options: ImageOptions) -> PreparedImage:
    """Stores any image but plain RGB as an RGB PNG, since iDS reshapes whatever channels it decodes to three."""
    header = prepare.read_header(image.data, image.height * image.width)
    if channels.is_plain_rgb(image.data, header):
        return image
    as_stored = ImageOptions(apply_exif=False, max_pixels=image.height * image.width, background=options.background)
    pixels = geometry.to_rgb(prepare.read_pixels(image.data, as_stored).array)
    repairs = image.repairs + channels.repairs_for_rgb(image.data, header)
    return image.with_data(png.encode(np.ascontiguousarray(pixels)), "PNG", repairs)
