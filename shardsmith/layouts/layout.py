"""Writes an example under a table's keys, and says how it is read back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardsmith import wire
from shardsmith.features import ClassLabel, Example, Image, Mask, Objects
from shardsmith.images.prepare import PreparedImage
from shardsmith.layouts import storing
from shardsmith.samples import Sample
from shardsmith.schema import Features, FeatureType, Field

_SINGULARS = {"label": "labels", "class_name": "class_names"}  # one is stored as a list of one


class Serialised(NamedTuple):
    payload: bytes
    image: PreparedImage | None  # the first that was stored
    digest: str  # of that image
    further: dict[str, Field]  # the features that nothing had declared


@dataclass(frozen=True)
class Layout:
    """Names a trainer's keys. A feature that `keys` lacks is stored under its own name, and an attribute not at all."""

    keys: Mapping[str, str]  # by a feature's name, or by `name.attribute`
    spell_format: Callable[[str], str] = str.lower

    def store_image(self, image: Image) -> tuple[PreparedImage, bytes]:
        """Gives the image, and what stands for it in the record."""
        prepared = image.store()
        return prepared, prepared.data

    def image_encoding(self, field: Field) -> Field:
        return field

    def write(self, example: Example, ids: tuple[int, ...], declared: Features) -> Serialised:
        """Serialises an example whose classes have these ids. Raises ValueError for a value that cannot be stored."""
        stored: storing.Stored = {}
        first, first_digest, others = None, "", {}
        if "vector" in example and not declared["image"].has_pixels:
            stored["vector"] = wire.float_list(example["vector"])
            example = {name: value for name, value in example.items() if name not in ("image", "vector")}
        for name, value in example.items():
            kind = type(value)
            if kind is Image:
                prepared, data = self.store_image(value)
                digest = prepared.sha256
                stored |= storing.image(name, prepared, data, digest, self.spell_format(prepared.format))
                first, first_digest = first or prepared, first_digest or digest
            elif kind is ClassLabel:
                stored |= storing.classes(tuple(value.names), ids)
            elif kind is Objects:
                stored |= storing.classes(value.names, ids) | storing.objects(value)
                if "group_of" in declared:
                    stored["group_of"] = stored["is_crowd"]
            elif kind is Mask:
                stored |= storing.mask(value)
            elif name in self.keys and name in declared and not declared[name].shape:
                stored[name] = wire.bytes_feature(value) if kind is str else wire.int64_feature(value)
            elif name != "key":
                others[name] = value
        keys = self.keys
        features = {keys[name]: feature for name, feature in stored.items() if name in keys}
        further = self._add_others(features, others, declared) if others else {}
        return Serialised(wire.example(features), first, first_digest, further)

    def write_labelled(self, samples: Sequence[Sample], images: Sequence[PreparedImage]) -> list[bytes]:
        """Serialises a batch of examples that are each just an image, its file's name and any classes, by column."""
        strings: dict[str, Any] = {
            "image": [image.data for image in images],
            "image.sha256": [image.sha256.encode() for image in images],
            "filename": [sample.files[0].name for sample in samples],
        }
        lists: dict[str, Any] = {
            "image.format": [(self.spell_format(image.format),) for image in images],
            "image.height": [(image.height,) for image in images],
            "image.width": [(image.width,) for image in images],
            "image.channels": [(image.bands,) for image in images],
            "labels": [sample.labels if sample.classes else () for sample in samples],
            "class_names": [tuple(sample.classes) for sample in samples],
        }
        columns = {self.keys[name]: wire.string_column(self.keys[name], each) for name, each in strings.items()}
        columns |= {self.keys[name]: wire.list_column(self.keys[name], each) for name, each in lists.items()}
        return wire.examples(columns)

    def _add_others(self, features: storing.Stored, others: Mapping[str, Any], declared: Features) -> dict[str, Field]:
        further = {}
        for name, value in others.items():
            if not isinstance(name, str) or name in features or (name in declared and self._key_of(name) != name):
                raise ValueError(f"the key {name!r} cannot be a further feature's name. Choose another")
            if found := storing.plain(name, value):
                features[name], field = found
                if name not in declared:
                    further[name] = field
        return further

    def fields(self, features: Features) -> dict[str, Field]:
        """Gives each feature its key. A side that varies is read from the key that holds it."""
        fields = {}
        for name, field in features.items():
            is_vector = name == "image" and not field.has_pixels
            field = replace(field, key=self._key_of("vector" if is_vector else name))
            if field.has_pixels and field.shape[-3] is None:
                image = name if field.type == FeatureType.IMAGE else "image"
                sides = self.keys[f"{image}.height"], self.keys[f"{image}.width"]
                field = replace(field, shape=(*field.shape[:-3], *sides, field.shape[-1]))
            fields[name] = self.image_encoding(field) if field.type == FeatureType.IMAGE else field
        return fields

    def _key_of(self, name: str) -> str:
        columns = [self.keys[f"{name}.{axis}"] for axis in range(4) if f"{name}.{axis}" in self.keys]
        return ",".join(columns) or self.keys.get(_SINGULARS.get(name, name), name)
