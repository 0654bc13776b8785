"""Draws a decoded record. The kind of picture follows from the part's schema."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardsmith.dataset.manifest import Part
from shardsmith.formats import record_keys
from shardsmith.images import geometry
from shardsmith.images.preview import is_picture, preview
from shardsmith.readers import numpy_records
from shardsmith.readers.shaping import Shaping
from shardsmith.report import pictures
from shardsmith.report.pictures import THUMBNAIL, Drawn, PictureLimits
from shardsmith.schema import FeatureType, Field, Schema

Decoded = Mapping[str, Any]
PAINTED = "instance masks"  # in a decoded record: all of them in one array of class ids


def is_planes(field: Field) -> bool:
    """Says whether the field is a tensor of float planes: B, G and R, or one."""
    return (field.type, field.dtype, len(field.shape)) == (FeatureType.TENSOR, "float32", 3) and field.shape[0] in (
        1,
        3,
    )


def picture_names(schema: Schema) -> list[str]:
    return [name for name, field in schema.fields.items() if field.type == FeatureType.IMAGE or is_planes(field)]


def is_batch(schema: Schema) -> bool:
    return any(len(schema.fields[name].shape) == 4 for name in schema.names(FeatureType.IMAGE))


def holds_one_picture(part: Part) -> bool:
    """Says whether each record has one image, of 8 bits."""
    fields = [part.schema.fields[name] for name in picture_names(part.schema)]
    return [(field.dtype, len(field.shape)) for field in fields] == [("uint8", 3)] and not holds_tensors(part)


def image_fields(part: Part, sample: Decoded) -> dict[str, np.ndarray]:
    """Gives the record's pixels, as stored but with channels last."""
    arrays = {name: sample[name] for name in picture_names(part.schema) if np.size(sample.get(name, ()))}
    return {
        name: array.transpose(1, 2, 0) if is_planes(part.schema.fields[name]) else array
        for name, array in arrays.items()
    }


def decode(payload: bytes, schema: Schema, side: int | None = None) -> dict[str, Any]:
    """Decodes a record, but paints its instance masks into one array: each is as large as the image.

    With `side`, that is the longer side of each image and mask, so a large JPEG is decoded at a fraction of its size.
    """
    shaping = Shaping(size=(side, side), fit="pad") if side else Shaping()
    fields, name, labels = dict(schema.fields), schema.of_objects("uint8", 4, 1), schema.object_labels
    if not (name and labels and fields[name].encoding == "image"):
        return numpy_records.decoder(schema, shaping)(payload)
    encoded = numpy_records.decode(payload, replace(schema, fields={name: fields.pop(name)}), images=False)
    sample = numpy_records.decoder(replace(schema, fields=fields), shaping)(payload)
    for mask, label in zip(encoded[name], sample[labels].tolist(), strict=True):
        covered = numpy_records.decode_image(mask, 1) > 0
        if side:
            covered = geometry.resize_nearest(covered, shaping.scaled(covered.shape[:2]))
        if PAINTED not in sample:
            sample[PAINTED] = np.zeros(covered.shape, np.int64)
        np.putmask(sample[PAINTED], covered, label or -1)
    return sample


def draw_record(part: Part, sample: Decoded, most: PictureLimits = THUMBNAIL) -> list[Drawn]:
    if "num_matched_boxes" in sample and is_batch(part.schema):
        return list(_ssd_batch(part, sample, most))
    drawn = _draw_images(part, sample, most)
    if not drawn and (vector := _vector_of(sample)) is not None:
        drawn = [_draw_vector(vector)]
    if drawn and part.is_in_time_order and "label" in sample:
        drawn = [drawn[0]._replace(caption=" ".join(map(str, np.ravel(sample["label"])[:16].tolist())))]
    return drawn


def _draw_images(part: Part, sample: Decoded, most: PictureLimits) -> list[Drawn]:
    images, drawn = image_fields(part, sample), list[Drawn]()
    for name, image in itertools.islice(images.items(), most.images):
        field = part.schema.fields[name]
        if is_planes(field):
            drawn.append(pictures.draw(pictures.tone_map(_thinned(image, most.side)[:, :, ::-1]), name, most=most))
        elif image.ndim == 4:
            drawn += [pictures.draw(_as_bytes(frame, most.side), most=most) for frame in image[: most.images]]
        else:
            mask = None if drawn else mask_of(part.schema, sample, image)
            if _holds_values(field):
                picture = draw_tensor(image, mask, most)
            else:
                picture = pictures.draw(_as_bytes(image, most.side), "", mask, most)
            picture = picture._replace(caption=name) if len(images) > 1 else picture
            drawn.append(picture if drawn else _annotated(picture, part.schema, sample, most))
    return drawn


def _annotated(picture: Drawn, schema: Schema, sample: Decoded, most: PictureLimits) -> Drawn:
    if sample.keys() >= {"tile_top", "tile_left"}:
        place = f"tile at x {sample['tile_left']}, y {sample['tile_top']}"
        picture = picture._replace(caption="; ".join(filter(None, [place, picture.caption])))
    if (boxes := sample.get(schema.boxes or "")) is not None:
        # ImageNet's boxes share their image's one class.
        ids = sample.get(schema.object_labels or "label", 0)
        names = [name.decode(errors="replace") for name in sample.get(schema.of_objects("string", 1, None) or "", ())]
        labels = np.resize(ids, len(boxes)).tolist()
        picture = pictures.with_boxes(picture, boxes, labels, names or [""] * len(boxes), most)
    if (places := sample.get(schema.of_objects("float32", 3, 2) or "")) is not None:
        visibility = sample.get(schema.of_objects("int64", 2, places.shape[1]) or "", np.ones(places.shape[:2]))
        picture = pictures.with_points(picture, places, visibility, most)
    return picture


def _holds_values(field: Field) -> bool:
    return field.shape[-1] not in (1, 3) or (field.key, field.encoding) == (record_keys.ENCODED, "tensor")


def holds_tensors(part: Part) -> bool:
    """Says whether the images are those of `--encoding tensor`, whose values may have any range."""
    return any(_holds_values(part.schema.fields[name]) for name in part.schema.names(FeatureType.IMAGE))


def draw_tensor(values: np.ndarray, mask: np.ndarray | None = None, most: PictureLimits = THUMBNAIL) -> Drawn:
    shown, bands = preview(values, most.side), values.shape[2]
    which = f"{'band 1' if shown.shape[2] == 1 else 'bands 1 to 3'} of {bands}, " if bands > shown.shape[2] else ""
    caption = f"{which}{values.dtype}{'' if values.dtype == np.uint8 else ', stretched'}"
    return pictures.draw(shown, "" if is_picture(values) else caption, mask, most)


def _vector_of(sample: Decoded) -> np.ndarray | None:
    """Gives the output of a model, in a record that holds one instead of pixels."""
    vectors = (value for value in sample.values() if isinstance(value, np.ndarray) and value.dtype.kind == "f")
    return next((vector for vector in vectors if vector.ndim == 1 and len(vector) >= 16), None)


def _draw_vector(vector: np.ndarray) -> Drawn:
    side = int(np.ceil(np.sqrt(len(vector))))
    square = np.pad(vector, (0, side * side - len(vector))).reshape(side, side, 1)
    scale = max(1, 128 // side)
    return pictures.draw(pictures.tone_map(square).repeat(scale, 0).repeat(scale, 1))


def _thinned(values: np.ndarray, side: int) -> np.ndarray:
    step = max(1, max(values.shape[:2]) // side)
    return values[::step, ::step]


def _as_bytes(image: np.ndarray, side: int) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    values = np.nan_to_num(_thinned(image, side).astype(np.float32))
    return (values * (255 if values.max() <= 1 else 1)).clip(0, 255).astype(np.uint8)


def mask_of(schema: Schema, sample: Decoded, image: np.ndarray) -> np.ndarray | None:
    """Gives the record's class for each pixel, if it has one."""
    mask = sample.get(next(iter(schema.names(FeatureType.MASK)), PAINTED))
    if isinstance(mask, np.ndarray) and mask.dtype.kind in "ui" and mask.shape[:2] == image.shape[:2]:
        return mask if mask.size == image.shape[0] * image.shape[1] else None
    return None


def _ssd_batch(part: Part, sample: Decoded, most: PictureLimits) -> Iterator[Drawn]:
    """Draws a batch's images, with boxes decoded from the targets, so that they show what the trainer is taught."""
    from shardsmith.ssd import boxes, layout

    names = {label: name for name, label in part.classes.items()}
    for image, codes, classes in zip(
        *(sample[key][: most.images] for key in ("image", "boxes", "classes")), strict=True
    ):
        if part.settings.get("normalize"):
            image = image * layout.DEVIATION + layout.MEAN
        matched = classes > 0
        objects = np.unique(np.column_stack([boxes.decode(codes)[matched].round(3), classes[matched]]), axis=0)
        labels = objects[:, 4].astype(int).tolist()
        caption = f"{matched.sum():,} default boxes matched"
        picture = pictures.draw((255 * image.clip(0, 1)).astype(np.uint8), caption, most=most)
        yield pictures.with_boxes(
            picture, objects[:, :4], labels, [names.get(label, str(label)) for label in labels], most
        )
