"""Decodes records with NumPy alone, into the values that `tf_records` gives."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardsmith import wire
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import messages
from shardsmith.images import geometry, jpeg, png, stretching
from shardsmith.readers.shaping import Shaping, Size
from shardsmith.schema import MISSING, FeatureType, Field, Schema

_Stored = Mapping[str, Any]  # protobuf's Features, by key
_Reader = Callable[[_Stored], Any]
_LIST_OF_KIND = {"O": "bytes_list", "f": "float_list"}  # every other type is stored as int64


def decoder(schema: Schema, shaping: Shaping) -> Callable[[bytes], dict[str, Any]]:
    """Gives a function from a record to its fields, each as `tensor.numpy()` would give it.

    Arrays are writable and share no memory with the record. The function raises ValueError if the record does not
    fit the schema. All that depends only on the schema is decided here, since a record may take only microseconds.
    """
    if schema.container == "bytes":
        return functools.partial(dict.fromkeys, schema.fields)
    parse = _parse_strings if schema.container == "tensors" else _parse_example
    readers = {name: _shaped_reader(field, shaping) for name, field in schema.fields.items()}

    def decode_one(payload: bytes) -> dict[str, Any]:
        stored, sample = parse(payload), {}
        for name, read in readers.items():
            try:
                sample[name] = read(stored)
            except (ValueError, IndexError) as error:  # the latter if the field's shape lacks a dimension
                raise ValueError(f"{schema.fields[name].key}: {error}") from None
        return sample

    return decode_one


def decode(payload: bytes, schema: Schema, *, images: bool = True) -> dict[str, Any]:
    """Decodes a single record. Without `images`, JPEGs and PNGs stay encoded."""
    return decoder(schema, Shaping(decode=images))(payload)


def decode_image(
    encoded: bytes, channels: int | None = None, size: Size | Callable[[Size], Size] | None = None
) -> np.ndarray:
    """Gives a JPEG or PNG as uint8 of shape (height, width, channels). Like TensorFlow, it ignores EXIF.

    `size` may be a function of the stored one.
    """
    extent = None
    try:
        if encoded.startswith(jpeg.SIGNATURE):
            header = jpeg.read_header(encoded)
            grey = channels == 1 if channels else header.grey
            size = size((header.height, header.width)) if callable(size) else size
            reduction = stretching.reduction_for((header.height, header.width), size) if size else 1
            pixels = jpeg.decode_leniently(encoded, header, grey, reduction)[0][..., : 1 if grey else 3]
            if len(pixels) < header.height:  # not every kind of JPEG can be reduced
                extent = header.height / reduction, header.width / reduction
        elif encoded.startswith(png.SIGNATURE):
            header = png.read_header(encoded)
            pixels = png.decode_with_pillow(encoded, header._replace(grey=True) if channels == 1 else header)
        else:
            raise ValueError("the image is neither a JPEG nor a PNG")
    except Unusable as fault:
        raise ValueError(fault.detail) from None
    pixels = geometry.to_rgb(pixels) if channels == 3 else pixels
    size = size(pixels.shape[:2]) if callable(size) else size
    return stretching.stretch(pixels, size, extent) if size else pixels


def _parse_example(payload: bytes) -> _Stored:
    try:
        return messages.Example.FromString(payload).features.feature
    except messages.DecodeError:
        raise ValueError("the record is no Example") from None


def _parse_strings(payload: bytes) -> _Stored:
    strings = wire.parse_tensor(payload)
    if strings.dtype != object or strings.ndim != 1:
        raise ValueError("the record is no vector of strings")
    return {str(position): messages.Feature(bytes_list={"value": [value]}) for position, value in enumerate(strings)}


def _shaped_reader(field: Field, shaping: Shaping) -> _Reader:
    if shaping.size_of(field) is None:
        return _reader(field, shaping.decode)
    if (
        field.type == FeatureType.IMAGE and field.encoding == "image" and len(field.shape) == 3
    ):  # a large JPEG is decoded smaller
        channels = _static(field)[-1]
        return lambda stored: np.require(
            decode_image(_only(stored, field.key), channels, shaping.scaled), field.dtype, "W"
        )
    read, resize = (
        _reader(field, True),
        stretching.stretch if field.type == FeatureType.IMAGE else geometry.resize_nearest,
    )

    def read_resized(stored: _Stored) -> np.ndarray:
        array = read(stored)
        size = shaping.scaled(array.shape[-3:-1]) if all(array.shape[-3:-1]) else shaping.scaled((1, 1))
        if array.ndim == 3:
            return resize(array, size)
        return np.array([resize(row, size) for row in array], array.dtype).reshape(len(array), *size, array.shape[3])

    return read_resized


def _reader(field: Field, images: bool) -> _Reader:
    try:
        key, dtype = field.key, np.dtype(object if field.dtype == "string" else field.dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ShardsmithError(f"The manifest gives {field.key} the type {field.dtype!r}, which NumPy lacks.") from None
    kind = _LIST_OF_KIND.get(dtype.kind, "int64_list")
    if field.encoding == "absence":
        return lambda stored: np.bool_(_is_empty(stored, key))
    if field.encoding == "optional":
        missing = np.array(MISSING[field.dtype], dtype)[()]
        read = _reader(replace(field, encoding="raw" if field.dtype == "float64" else "list"), images)
        return lambda stored: missing if _is_empty(stored, key) else read(stored)
    if field.encoding == "list" and not field.shape:
        return lambda stored: _only(stored, key) if dtype.hasobject else dtype.type(_only(stored, key, kind))
    if field.encoding in ("image", "image_tensor") and not images:
        return functools.partial(_encoded, field)
    static = _static(field)

    def read_checked(stored: _Stored) -> Any:
        array = _array(field, dtype, kind, stored)
        if array.ndim != len(static) or any(due not in (None, n) for due, n in zip(static, array.shape, strict=True)):
            raise ValueError(f"the shape is {array.shape}, not {static}")
        return array if array.ndim else array[()]

    return read_checked


def _array(field: Field, dtype: np.dtype, kind: str, stored: _Stored) -> np.ndarray:
    if field.encoding == "list":
        return _list(stored, field.key, dtype, kind).reshape(_sizes(field, stored) if len(field.shape) != 1 else -1)
    if field.encoding == "columns":
        array = np.stack([_list(stored, key, dtype, kind) for key in field.keys], axis=1)
        return array.reshape(_sizes(field, stored)) if len(field.shape) > 2 else array
    if field.encoding == "raw":
        return np.frombuffer(_only(stored, field.key), dtype).reshape(_sizes(field, stored)).copy()
    if field.encoding == "tensor":
        array = wire.parse_tensor(_only(stored, field.key)).copy()
        if array.dtype != dtype:
            raise ValueError(f"the tensor is {array.dtype}, not {dtype}")
        return array
    encoded, channels = _encoded(field, stored), _static(field)[-1]
    if len(field.shape) < 4:
        return np.require(decode_image(encoded, channels), dtype, "W")
    shape = (len(encoded), *_sizes(field, stored)[1:])
    array = np.array([decode_image(row, channels) for row in encoded], dtype)
    return array if len(encoded) and -1 in shape else array.reshape([max(0, size) for size in shape])


def _encoded(field: Field, stored: _Stored) -> Any:
    """Gives an image field's file, or an array of them if it has one for each row."""
    if len(field.shape) == 4:
        return _list(stored, field.key, np.dtype(object), "bytes_list")
    encoded = _only(stored, field.key)
    if field.encoding == "image_tensor" and not isinstance(encoded := wire.parse_tensor(encoded).item(), bytes):
        raise ValueError("the tensor is no string")
    return encoded


def _static(field: Field) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in field.shape)


def _sizes(field: Field, stored: _Stored) -> list[int]:
    try:
        return [_only(stored, n, "int64_list") if isinstance(n, str) else -1 if n is None else n for n in field.shape]
    except ValueError:
        keys = " or ".join(size for size in field.shape if isinstance(size, str))
        raise ValueError(f"{keys} is not one integer") from None


def _is_empty(stored: _Stored, key: str) -> bool:
    kind = stored[key].WhichOneof("kind") if key in stored else None
    return not (kind and getattr(stored[key], kind).value)


def _values(stored: _Stored, key: str, kind: str) -> Sequence[Any]:
    values = getattr(stored[key], kind).value if key in stored else ()
    if not values and not _is_empty(stored, key):
        raise ValueError(f"the feature holds values of another type than {kind.removesuffix('_list')}")
    return values


def _only(stored: _Stored, key: str, kind: str = "bytes_list") -> Any:
    values = _values(stored, key, kind)
    if len(values) != 1:
        raise ValueError(f"the feature holds {len(values)} values, not one")
    return values[0]


def _list(stored: _Stored, key: str, dtype: np.dtype, kind: str) -> np.ndarray:
    values = _values(stored, key, kind)
    if values and kind == "float_list":  # serialised, they end in their own bytes, so none need become a Python float
        (floats := stored[key].float_list).DiscardUnknownFields()
        return np.frombuffer(floats.SerializeToString()[-4 * len(values) :], "<f4").astype(dtype)
    return np.array(list(values), object if dtype.hasobject else np.int64).astype(dtype, copy=False)
