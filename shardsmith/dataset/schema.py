"""How a job's records are read back. The manifest stores this, so readers need nothing from the user."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardsmith.formats.detection_examples import BOX_KEYS


@dataclass(frozen=True)
class Field:
    """One entry of a loaded sample.

    `encoding` says how the value under `key` is stored:

    - "list": the feature's own strings, int64s or floats
    - "columns": one list of numbers for each column of a matrix; `key` is their keys, joined by commas
    - "image": a JPEG or PNG, or one per row if `shape` has four dimensions
    - "raw": the array's row-major bytes
    - "tensor": a serialised tensor
    - "image_tensor": a serialised string scalar that holds a JPEG or PNG

    A dimension is a number, None if it varies, or the key of an int64 feature that holds it.
    """

    key: str
    dtype: str  # "string", or NumPy's name of the loaded type
    shape: tuple[int | str | None, ...] = ()
    encoding: str = "list"

    @property
    def keys(self) -> list[str]:
        return self.key.split(",") if self.encoding == "columns" else [self.key]


BOXES = Field(",".join(BOX_KEYS), "float32", (None, 4), "columns")


@dataclass(frozen=True)
class Schema:
    fields: Mapping[str, Field]
    container: str = "example"  # or "tensors": a serialised string vector, with positions as the keys
    supervised: tuple[str, str] | None = None  # the input and the target

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Schema":
        fields = {
            name: Field(field["key"], field["dtype"], tuple(field["shape"]), field["encoding"])
            for name, field in data["fields"].items()
        }
        supervised = data["supervised"]
        return cls(fields, data["container"], supervised and (supervised[0], supervised[1]))
