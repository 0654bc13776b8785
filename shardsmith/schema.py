"""Says how a job's records are read back. The manifest stores this, so readers need nothing from the user."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from shardsmith.errors import ShardsmithError
from shardsmith.formats import record_keys


class FeatureType(StrEnum):
    """Says what a field holds. Ops, readers and the report go by this, whichever job wrote the field."""

    IMAGE = "image"
    MASK = "mask"  # a class id for each pixel
    OBJECTS = "objects"  # a row for each object: its box, label, mask or keypoints
    CLASS_LABEL = "class_label"  # one id or several
    TENSOR = "tensor"
    SCALAR = "scalar"
    TEXT = "text"


@dataclass(frozen=True)
class Field:
    """Describes one entry of a loaded sample.

    `encoding` says how the value under `key` is stored:

    - "list": the feature's own strings, int64s or floats
    - "columns": one list of numbers for each place along the last axis; `key` is their keys, joined by commas
    - "image": a JPEG or PNG, or one per row if `shape` has four dimensions
    - "raw": the array's row-major bytes
    - "tensor": a serialised tensor
    - "image_tensor": a serialised string scalar that holds a JPEG or PNG
    - "optional": one value or none, which is read as `MISSING` has it; a float64 is stored as its bytes
    - "absence": whether the key has no value

    A dimension is a number, None if it varies, or the key of an int64 feature that holds it.
    A `type` that is left out follows from the field's name, shape and encoding.
    """

    key: str
    dtype: str  # "string", or NumPy's name of the loaded type
    shape: tuple[int | str | None, ...] = ()
    encoding: str = "list"
    type: FeatureType | None = dataclasses.field(default=None, compare=False)

    @property
    def keys(self) -> list[str]:
        return self.key.split(",") if self.encoding == "columns" else [self.key]

    @property
    def has_pixels(self) -> bool:
        """Says whether its last three dimensions are a height, a width and channels."""
        if self.type == FeatureType.OBJECTS:
            return len(self.shape) == 4
        return self.type in (FeatureType.IMAGE, FeatureType.MASK)


Features = Mapping[str, Field]
"""Describes an example as readers will give it. Until a layout has stored them, the fields have no keys."""


MISSING = {"int64": -(1 << 63), "float32": math.nan, "float64": math.nan, "string": b""}  # by type
BOXES = Field(",".join(record_keys.BOX_SIDES), "float32", (None, 4), "columns")
OF_OBJECTS = {"boxes", "labels", "class_names", "masks", "keypoints", "keypoint_visibility"}
OF_OBJECTS |= {"areas", "is_crowd", "difficult", "truncated"}


def merge_fields(known: Mapping[str, Field] | None, new: Mapping[str, Field], holder: str) -> Mapping[str, Field]:
    """Joins the further features of `holder` to those of earlier records. Only a list may be left out of some."""
    if known is None or known == new:
        return new
    for name in sorted(known.keys() | new.keys()):
        earlier, here = known.get(name), new.get(name)
        if earlier != here and not (None in (earlier, here) and len((earlier or new[name]).shape) == 1):
            raise ShardsmithError(
                f"The feature {name!r} is {_kind(here)} in {holder}, but {_kind(earlier)} in other records. Give it "
                "one type in every sample, or no reader could parse them all."
            )
    return {**known, **new}


def _kind(field: Field | None) -> str:
    if field is None:
        return "missing"
    if len(field.shape) > 1:
        return f"{field.dtype} with {field.shape[-1]} in its last dimension"
    return f"{'a list of' if field.shape else 'one'} {field.dtype}"


def _type_of(name: str, field: Field, has_boxes: bool) -> FeatureType:
    rank, is_file = len(field.shape), field.encoding in ("image", "image_tensor")
    if field.key == BOXES.key or (has_boxes and name in OF_OBJECTS and field.shape[:1] == (None,)):
        return FeatureType.OBJECTS
    if rank == 4 and name == "masks":
        return FeatureType.OBJECTS
    if field.dtype == "string":
        return FeatureType.TEXT
    if rank == 3 and (name == "mask" or (field.shape[2] == 1 and field.dtype != "float32" and "mask" in name)):
        return FeatureType.MASK
    if rank in (3, 4) and (is_file or name == "image" or (field.dtype == "uint8" and field.shape[-1] == 3)):
        return FeatureType.IMAGE
    if field.dtype == "int64" and (name, field.shape) in (("label", ()), ("labels", (None,))):
        return FeatureType.CLASS_LABEL
    return FeatureType.TENSOR if rank else FeatureType.SCALAR


@dataclass(frozen=True)
class Schema:
    fields: Mapping[str, Field]
    # Or "tensors", a serialised string vector with positions as the keys, or "bytes", which its one field gives whole.
    container: str = "example"
    supervised: tuple[str, str] | None = None  # the input and the target

    def __post_init__(self) -> None:
        has_boxes = "boxes" in self.fields and self.fields["boxes"].shape == BOXES.shape
        typed = {
            name: dataclasses.replace(field, type=FeatureType(field.type or _type_of(name, field, has_boxes)))
            for name, field in self.fields.items()
        }
        object.__setattr__(self, "fields", typed)

    def names(self, *types: FeatureType) -> list[str]:
        return [name for name, field in self.fields.items() if field.type in types]

    @property
    def boxes(self) -> str | None:
        """Names the field of the objects' boxes."""
        return self.of_objects("float32", 2, 4)

    @property
    def object_labels(self) -> str | None:
        return "labels" if "labels" in self.fields else self.of_objects("int64", 1, None)

    def of_objects(self, dtype: str, rank: int, last: int | None) -> str | None:
        """Names the first field of objects that has this type, this many dimensions and this last one."""
        fields = ((name, self.fields[name]) for name in self.names(FeatureType.OBJECTS))
        return next(
            (name for name, field in fields if (field.dtype, len(field.shape), field.shape[-1]) == (dtype, rank, last)),
            None,
        )


UNLABELLED, HIDDEN, VISIBLE = 0, 1, 2  # COCO's visibilities of keypoints, which the Object Detection API uses too
