"""Decoding records with NumPy alone, into the values that `tf_records` gives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardsmith.dataset.schema import MISSING, Field, Schema
from shardsmith.errors import Unusable
from shardsmith.formats import wire
from shardsmith.images import jpeg, png

_Stored = Mapping[str, wire.Values]
_STORED_KINDS = {"O": "O", "f": "f"}  # every other type is stored as int64


def decode(payload: bytes, schema: Schema, *, images: bool = True) -> dict[str, Any]:
    """Each field as `tensor.numpy()` would give it: an array, a NumPy scalar or bytes.

    Arrays are writable and share no memory with `payload`. Without `images`, JPEGs and PNGs stay encoded.
    Raises ValueError if the record does not fit the schema.
    """
    if schema.container == "bytes":
        return dict.fromkeys(schema.fields, payload)
    stored: _Stored
    if schema.container == "tensors":
        strings = wire.parse_tensor(payload)
        if strings.dtype != object or strings.ndim != 1:
            raise ValueError("the record is no vector of strings")
        stored = {str(position): [value] for position, value in enumerate(strings)}
    else:
        stored = wire.parse_example(payload)
    sample = {}
    for name, field in schema.fields.items():
        try:
            sample[name] = _decode(field, stored, images)
        except ValueError as error:
            raise ValueError(f"{field.key}: {error}") from None
    return sample


def decode_image(encoded: bytes, channels: int | None = None) -> np.ndarray:
    """A JPEG or PNG as uint8 of shape (height, width, channels). Like TensorFlow, it ignores EXIF."""
    try:
        if encoded.startswith(jpeg.SIGNATURE):
            header = jpeg.read_header(encoded)
            grey = channels == 1 if channels else header.grey
            pixels = jpeg.decode_leniently(encoded, header, grey, 1)[0][..., : 1 if grey else 3]
        elif encoded.startswith(png.SIGNATURE):
            header = png.read_header(encoded)
            pixels = png.decode(encoded, header._replace(grey=True) if channels == 1 else header)
        else:
            raise ValueError("the image is neither a JPEG nor a PNG")
    except Unusable as fault:
        raise ValueError(fault.detail) from None
    return pixels.repeat(3, axis=2) if channels == 3 and pixels.shape[2] == 1 else pixels


def _decode(field: Field, stored: _Stored, images: bool) -> Any:
    static = tuple(size if isinstance(size, int) else None for size in field.shape)
    dtype = np.dtype(object if field.dtype == "string" else field.dtype)
    if field.encoding == "absence":
        return np.bool_(not len(stored.get(field.key, ())))
    if field.encoding == "optional":
        if not len(stored.get(field.key, ())):
            return np.array(MISSING[field.dtype], dtype)[()]
        return _decode(replace(field, encoding="raw" if field.dtype == "float64" else "list"), stored, images)
    if field.encoding == "list":
        array = _list(stored, field.key, dtype).reshape(_sizes(field, stored) if len(static) != 1 else -1)
    elif field.encoding == "columns":
        array = np.stack([_list(stored, key, dtype) for key in field.keys], axis=1)
        array = array.reshape(_sizes(field, stored)) if len(static) > 2 else array
    elif field.encoding == "raw":
        array = np.frombuffer(_only_string(stored, field.key), dtype).reshape(_sizes(field, stored)).copy()
    elif field.encoding == "tensor":
        array = wire.parse_tensor(_only_string(stored, field.key)).copy()
        if array.dtype != dtype:
            raise ValueError(f"the tensor is {array.dtype}, not {dtype}")
    elif len(static) == 4:
        rows = _strings(stored, field.key)
        if not images:
            return np.array(rows, object)
        shape = (len(rows), *_sizes(field, stored)[1:])
        array = np.array([decode_image(row, static[-1]) for row in rows], dtype)
        if not rows or -1 not in shape:
            array = array.reshape([max(0, size) for size in shape])
    else:
        encoded = _only_string(stored, field.key)
        if field.encoding == "image_tensor":
            encoded = wire.parse_tensor(encoded).item()
            if not isinstance(encoded, bytes):
                raise ValueError("the tensor is no string")
        if not images:
            return encoded
        array = np.require(decode_image(encoded, static[-1]), dtype, "W")
    if array.ndim != len(static) or any(due not in (None, size) for due, size in zip(static, array.shape, strict=True)):
        raise ValueError(f"the shape is {array.shape}, not {static}")
    return array if array.ndim else array[()]


def _list(stored: _Stored, key: str, dtype: np.dtype) -> np.ndarray:
    values = stored.get(key, [])
    if len(values) and ("O" if isinstance(values, list) else values.dtype.kind) != _STORED_KINDS.get(dtype.kind, "i"):
        raise ValueError(f"the feature holds values of another type than {'string' if dtype.hasobject else dtype}")
    return np.array(values, dtype)


def _sizes(field: Field, stored: _Stored) -> list[int]:
    return [
        _only_number(stored, size) if isinstance(size, str) else -1 if size is None else size for size in field.shape
    ]


def _only_number(stored: _Stored, key: str) -> int:
    values = stored.get(key, [])
    if isinstance(values, list) or values.dtype != np.int64 or values.size != 1:
        raise ValueError(f"{key} is not one integer")
    return int(values[0])


def _strings(stored: _Stored, key: str) -> list[bytes]:
    values = stored.get(key, [])
    if not isinstance(values, list):
        raise ValueError("the feature holds numbers, not bytes")
    return values


def _only_string(stored: _Stored, key: str) -> bytes:
    values = _strings(stored, key)
    if len(values) != 1:
        raise ValueError(f"the feature holds {len(values)} values, not one")
    return values[0]
