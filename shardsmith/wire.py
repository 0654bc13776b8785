"""Writes and reads `tf.train.Example` and serialised tensors as protobuf wire format.

Protobuf's classes take 92 ms for a FloatList that is copied here in 0.2 ms, need TensorFlow imported, and
promise no order of keys. We write keys sorted, so equal features always give equal bytes.
"""

import functools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import numpy as np

Values: TypeAlias = "list[bytes] | np.ndarray"

_SMALL = [bytes([value]) for value in range(128)]
_TENSOR_TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int64": 9, "bool": 10, "uint16": 17}
_TENSOR_TYPES |= {"int16": 5, "int8": 6, "complex64": 8, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23}
_STRING_TYPE = 7


class Feature(NamedTuple):
    """Holds a serialised `tf.train.Feature` in pieces, so that a large value is copied only once."""

    size: int
    pieces: Sequence[Any]


def _varint(value: int) -> bytes:
    if value < 0x80:
        return _SMALL[value]
    if value < 0x4000:
        return bytes((value & 0x7F | 0x80, value >> 7))
    if value < 0x200000:
        return bytes((value & 0x7F | 0x80, value >> 7 & 0x7F | 0x80, value >> 14))
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _delimited(tag: bytes, body: bytes) -> bytes:
    return tag + _varint(len(body)) + body


def _feature(tag: bytes, body: Any) -> Feature:
    """Makes a list whose content is one length-delimited field: a single string, or packed numbers."""
    size = len(body)
    head = _list_head(tag, size)
    return Feature(len(head) + size, (head, body))


@functools.lru_cache(maxsize=1 << 10)
def _list_head(tag: bytes, size: int) -> bytes:
    inner = b"\x0a" + _varint(size)
    return tag + _varint(len(inner) + size) + inner


def _as_bytes(value: bytes | str) -> bytes:
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        return memoryview(value).tobytes()  # the `len` of other buffers need not count bytes
    try:
        return value.encode("utf-8", "surrogateescape")  # a file name that is not UTF-8 gets its own bytes back
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can spell
        return value.encode("utf-8", "backslashreplace")


def bytes_feature(value: bytes | str) -> Feature:
    return _feature(b"\x0a", _as_bytes(value))


def bytes_list(values: Iterable[bytes | str]) -> Feature:
    encoded = _delimited(b"\x0a", b"".join([_delimited(b"\x0a", _as_bytes(value)) for value in values]))
    return Feature(len(encoded), (encoded,))


@functools.lru_cache(maxsize=1 << 14)
def int64_feature(value: int) -> Feature:
    return int64_list([value])


def int64_list(values: Iterable[int]) -> Feature:
    numbers, encoded = list(map(int, values)), []
    if numbers and min(numbers) >= 0 and max(numbers) < 0x80:  # each is its own byte
        return _feature(b"\x1a", bytes(numbers))
    for value in numbers:
        if not -(1 << 63) <= value < 1 << 63:
            raise OverflowError(f"{value} does not fit in 64 bits")
        encoded.append(_varint(value & (1 << 64) - 1))
    return _feature(b"\x1a", b"".join(encoded)) if encoded else Feature(2, (b"\x1a\x00",))


def float_list(values: "np.ndarray | Sequence[float]") -> Feature:
    """Makes a feature of the values as float32, in row-major order. Those that are float32 already keep every bit."""
    if isinstance(values, list) and values and type(values[0]) is float:
        try:
            return _feature(b"\x12", struct.pack(f"<{len(values)}f", *values))  # NumPy is slow on a few numbers
        except OverflowError:
            pass
    import numpy as np

    packed = np.ascontiguousarray(values, dtype="<f4").reshape(-1).view(np.uint8)
    return _feature(b"\x12", packed.data) if packed.size else Feature(2, (b"\x12\x00",))


@functools.lru_cache(maxsize=1 << 10)
def _entry_head(key: str, feature_size: int) -> bytes:
    head = _delimited(b"\x0a", key.encode()) + b"\x12" + _varint(feature_size)
    return b"\x0a" + _varint(len(head) + feature_size) + head


def example(features: Mapping[str, Feature]) -> bytes:
    pieces = [b""]
    total = 0
    for key in sorted(features):
        size, parts = features[key]
        head = _entry_head(key, size)
        total += len(head) + size
        pieces.append(head)
        pieces += parts
    pieces[0] = b"\x0a" + _varint(total)
    return b"".join(pieces)


Column = list[Sequence[bytes]]
"""Holds one feature of several Examples, serialised with its key. Each Example takes one piece from each sequence."""


def string_column(key: str, values: Sequence[bytes] | Sequence[str]) -> Column:
    encoded = [value if type(value) is bytes else _as_bytes(value) for value in values]
    return [[_string_head(key, size) for size in map(len, encoded)], encoded]


@functools.lru_cache(maxsize=1 << 10)
def _string_head(key: str, size: int) -> bytes:
    head = _list_head.__wrapped__(b"\x0a", size)
    return _entry_head.__wrapped__(key, len(head) + size) + head


def list_column(key: str, values: Iterable[tuple[int, ...] | tuple[str, ...]]) -> Column:
    """Takes short lists that recur, such as sizes and labels. An Example whose list is empty lacks the feature."""
    return [[_list_entry(key, each) for each in values]]


@functools.lru_cache(maxsize=1 << 14)
def _list_entry(key: str, values: Any) -> bytes:
    if not values:
        return b""
    return _entry(key, bytes_list(values) if isinstance(values[0], str) else int64_list(values))


def constant_column(key: str, feature: Feature, count: int) -> Column:
    return [[_entry(key, feature)] * count]


def _entry(key: str, feature: Feature) -> bytes:
    return b"".join([_entry_head(key, feature.size), *feature.pieces])


def examples(columns: Mapping[str, Column]) -> list[bytes]:
    """Gives what `example` would for each row, but sooner."""
    rows = zip(*[pieces for key in sorted(columns) for pieces in columns[key]], strict=True)
    return [b"".join((b"\x0a", _varint(sum(map(len, row))), *row)) for row in rows]


def _tensor_head(dtype: int, shape: Sequence[int]) -> bytes:
    dimensions = b"".join(_delimited(b"\x12", b"\x08" + _varint(size) if size else b"") for size in shape)
    return b"\x08" + _varint(dtype) + _delimited(b"\x12", dimensions)


def tensor(array: "np.ndarray") -> bytes:
    """Serialises a numeric array as `tf.io.serialize_tensor` does."""
    import numpy as np

    head = _tensor_head(_TENSOR_TYPES[array.dtype.name], array.shape)
    content = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    return b"".join((head, b"\x22", _varint(content.size), content.data)) if content.size else head


def string_tensor(values: bytes | Sequence[bytes]) -> bytes:
    """Serialises one string, or a vector of them, as `tf.io.serialize_tensor` does."""
    shape, strings = ((), [values]) if isinstance(values, bytes) else ((len(values),), values)
    pieces = [_tensor_head(_STRING_TYPE, shape)]
    for value in strings:
        pieces += (b"\x42", _varint(len(value)), value)
    return b"".join(pieces)


def stacked_tensors(stacks: "Sequence[Sequence[np.ndarray]]") -> bytes:
    """Gives the `string_tensor` of the `tensor` of each stack of like arrays.

    It copies the values once, in place of three times.
    """
    import numpy as np

    pieces: list[Any] = [_tensor_head(_STRING_TYPE, (len(stacks),))]
    for rows in stacks:
        first, size = rows[0], sum(row.nbytes for row in rows)
        head = _tensor_head(_TENSOR_TYPES[first.dtype.name], (len(rows), *first.shape)) + b"\x22" + _varint(size)
        pieces += (b"\x42", _varint(len(head) + size), head)
        pieces += (np.ascontiguousarray(row, first.dtype.newbyteorder("<")) for row in rows)
    return b"".join(pieces)


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            break
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (1 << 64) - 1, position
    raise ValueError("a number is cut off or too long")


def _fields(data: memoryview | int) -> Iterator[tuple[int, Any]]:
    """Yields each field's number and its value: an int for a varint, otherwise a view of its bytes."""
    if isinstance(data, int):
        raise ValueError("a number stands where a message belongs")
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        if not 0 < tag >> 3 < 1 << 29:
            raise ValueError("a field has no valid number")
        kind = tag & 7
        if kind == 0:
            value, position = _read_varint(data, position)
            yield tag >> 3, value
            continue
        if kind == 2:
            size, position = _read_varint(data, position)
        elif kind in (1, 5):
            size = 8 if kind == 1 else 4
        else:
            raise ValueError(f"wire type {kind} is unknown")
        if position + size > len(data):
            raise ValueError("a field runs past the end")
        yield tag >> 3, data[position : position + size]
        position += size


def _delimited_fields(data: memoryview | int, number: int) -> list[memoryview]:
    values = [value for found, value in _fields(data) if found == number]
    if any(isinstance(value, int) for value in values):
        raise ValueError("a number stands where bytes belong")
    return values


def _varints(packed: memoryview | int) -> Iterator[int]:
    if isinstance(packed, int):
        yield packed
        return
    position = 0
    while position < len(packed):
        number, position = _read_varint(packed, position)
        yield number


def _parse_feature(data: memoryview) -> Values:
    import numpy as np

    # As in protobuf, lists of one kind add up, and a list of another kind replaces them.
    kind = 0
    lists: list[memoryview] = []
    for number, body in _fields(data):
        if number <= 3:
            kind, lists = number, [*lists, body] if number == kind else [body]
    if kind == 3:
        packs = (value for body in lists for number, value in _fields(body) if number == 1)
        return np.array([value for packed in packs for value in _varints(packed)], np.uint64).view(np.int64)
    pieces = [piece for body in lists for piece in _delimited_fields(body, 1)]
    return np.frombuffer(b"".join(pieces), "<f4") if kind == 2 else [bytes(piece) for piece in pieces]


def _map_entries(data: memoryview | int) -> Iterator[tuple[str, memoryview]]:
    for entry in _delimited_fields(data, 1):
        key, value = b"", memoryview(b"")
        for number, body in _fields(entry):
            if isinstance(body, int):
                raise ValueError("a number stands where bytes belong")
            if number == 1:
                key = bytes(body)
            elif number == 2:
                value = body
        yield key.decode(), value


def parse_example(payload: bytes) -> dict[str, Values]:
    """Gives each key's strings, float32 array or int64 array. Raises ValueError if this is no Example."""
    features, sequences = parse_sequence_example(payload)
    if sequences is not None:
        raise ValueError("an Example has no field 2")
    return features


def parse_sequence_example(payload: bytes) -> tuple[dict[str, Values], dict[str, list[Values]] | None]:
    """Gives the context and the steps of each key, or raises ValueError. An Example reads as a context and None."""
    context: dict[str, Values] = {}
    sequences: dict[str, list[Values]] | None = None
    for number, body in _fields(memoryview(payload)):
        if number == 1:
            context |= {key: _parse_feature(value) for key, value in _map_entries(body)}
        elif number == 2:
            sequences = sequences or {}
            for key, steps in _map_entries(body):
                sequences[key] = [_parse_feature(step) for step in _delimited_fields(steps, 1)]
        else:
            raise ValueError(f"an Example has no field {number}")
    return context, sequences


def with_features(payload: bytes, features: Mapping[str, Feature]) -> bytes:
    """Gives the Example with these features in place of their namesakes. The others keep their bytes."""
    entries = (entry for body in _delimited_fields(memoryview(payload), 1) for entry in _map_entries(body))
    return example({**{key: Feature(len(value), (value,)) for key, value in entries}, **features})


def parse_tensor(payload: bytes) -> "np.ndarray":
    """Reverses `tensor` and `string_tensor`, or raises ValueError. Strings come as an object array."""
    import numpy as np

    data = memoryview(payload)
    dtype = next((value for number, value in _fields(data) if number == 1), None)
    if not (shapes := _delimited_fields(data, 2)):
        raise ValueError("this is no tensor: it has no shape")
    shape = [
        next((size for number, size in _fields(dimension) if number == 1), 0)
        for dimension in _delimited_fields(shapes[-1], 2)
    ]
    if not all(isinstance(size, int) and size < 1 << 40 for size in shape):
        raise ValueError("the tensor's shape is malformed")
    if dtype == _STRING_TYPE:
        return np.array([bytes(value) for value in _delimited_fields(data, 8)], object).reshape(shape)
    for name, code in _TENSOR_TYPES.items():
        if code == dtype:
            contents = _delimited_fields(data, 4)
            return np.frombuffer(contents[0] if len(contents) == 1 else b"".join(contents), name).reshape(shape)
    raise ValueError("this is no tensor of a known type")
