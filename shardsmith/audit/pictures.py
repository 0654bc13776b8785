"""Lists what an audit judges, which is each record's image or each of its boxes, and embeds what has no vector yet."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shardsmith.audit import blur, vectors
from shardsmith.common.threads import batched, ordered_map, usable_cores
from shardsmith.dataset import findings, matching, snapshots
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.dataset.versions import Version
from shardsmith.errors import ShardsmithError, needing_the_audit_extra
from shardsmith.images import geometry
from shardsmith.images.preview import preview
from shardsmith.ops import networks
from shardsmith.ops.embed import BATCH_SIZE, Embed
from shardsmith.readers import numpy_records
from shardsmith.readers.origins import Origins
from shardsmith.readers.payloads import Payloads
from shardsmith.readers.shaping import Shaping
from shardsmith.report.contents import parts_in_order
from shardsmith.schema import FeatureType

WHOLE = -1  # for a box's index
PICTURE = np.dtype(
    [
        ("part", "<i4"),  # its number in the plan
        ("position", "<i8"),  # of the record, in its part
        ("first", "<i8"),  # the position of its sample's first record
        ("box_index", "<i4"),
        ("box", "<f4", (4,)),
        ("label", "<i4"),  # into the plan's classes, or -1
        ("key", "<u8"),
        ("source", "<u8"),
    ]
)

_WHOLE_BOX = np.array([0, 0, 1, 1], np.float32)
_USUAL_SIZE = (224, 224)
_TASK_PICTURES = 512  # which a kill may cost
_LEAST_BOX_SIDE = 8  # pixels; a model sees nothing in less


@dataclass(frozen=True)
class AuditPlan:
    version: Snapshot
    log: list[Version]  # as it was at the start
    parts: list[Part]  # in the report's order
    classes: list[str]
    embed: Embed
    size: tuple[int, int]

    @property
    def folder(self) -> str:
        return vectors.folder_of(self.version.output, self.embed.digest, self.size)


class Pictures(NamedTuple):
    """Holds pictures of one shard, in the order of its records."""

    shard: Shard
    table: np.ndarray  # of PICTURE


def plan_audit(dataset: str, model: str, size: tuple[int, int] | None) -> AuditPlan:
    version = snapshots.open_version(dataset)
    log, parts = snapshots.read_log(version.output)[0], parts_in_order(version)
    if not any(part.records and _image_field(part) for part in parts):
        raise ShardsmithError(f"{dataset} has no record that holds one image, so there is nothing to audit.")
    with needing_the_audit_extra("`shardsmith audit`"):
        import faiss  # noqa: F401  # now, rather than after the embedding
    # Some timm models were trained at 518 pixels, which costs five times as much.
    embed = Embed(model, size or (_USUAL_SIZE if networks.is_timm(model) else None)).fit()
    classes = sorted({name for part in parts for name in part.classes})
    return AuditPlan(version, log, parts, classes, embed, embed.input_size or _USUAL_SIZE)


def _image_field(part: Part) -> str | None:
    return next(
        (name for name in part.schema.names(FeatureType.IMAGE) if len(part.schema.fields[name].shape) == 3), None
    )


def _has_objects(part: Part) -> bool:
    """Says whether classes belong to the boxes. ImageNet's boxes share their image's."""
    return bool(part.schema.boxes and part.schema.object_labels in part.schema.names(FeatureType.OBJECTS))


def shards_to_list(plan: AuditPlan) -> Iterator[tuple[int, Shard]]:
    for number, part in enumerate(plan.parts):
        yield from ((number, shard) for shard in part.shards if shard.records and _image_field(part))


def _read(plan: AuditPlan, part: Part, shard: Shard, positions: range) -> Iterator[dict[str, Any]]:
    """Yields records as `image`, still encoded, and for detection `boxes`, `labels` and perhaps `is_crowd`."""
    schema = part.schema
    names = {"image": _image_field(part)}
    if _has_objects(part):
        names |= {"boxes": schema.boxes, "labels": schema.object_labels, "is_crowd": "is_crowd"}
    fields = {ours: schema.fields[name] for ours, name in names.items() if name and name in schema.fields}
    decode = numpy_records.decoder(replace(schema, fields=fields), Shaping(decode=False))
    payloads = Payloads(plan.version.output, part, plan.version.version, [shard])
    for position, payload in zip(positions, payloads.read_run(positions.start, positions.stop), strict=True):
        try:
            yield decode(payload)
        except ValueError as error:
            raise ShardsmithError(f"{payloads.locate(position)} cannot be audited: {error}.") from None


def list_pictures(plan: AuditPlan, number: int, shard: Shard, advance: Callable[[int], None]) -> Pictures:
    """Reads the records themselves: the table of samples has neither boxes nor the digest of a tile."""
    part, version = plan.parts[number], plan.version
    start = sum(each.records for each in itertools.takewhile(lambda each: each.name != shard.name, part.shards))
    numbers = {name: number for number, name in enumerate(plan.classes)}
    labels = {label: numbers[name] for name, label in part.classes.items()}
    has_class = part.schema.names(FeatureType.CLASS_LABEL)
    places = findings.places_in(part, Origins(version.output, part, version.version).rows(shard), start)
    rows = []
    for place, record in zip(places, _read(plan, part, shard, range(start, start + shard.records)), strict=True):
        image = record["image"]
        stored = hashlib.sha256(image if isinstance(image, bytes) else repr(image.shape).encode() + image.tobytes())
        own = place.row.labels[0] if has_class and len(place.row.labels) == 1 else -1
        shown = _boxes(record, place.row.image[1:]) if "boxes" in record else [(WHOLE, _WHOLE_BOX, own)]
        for index, box, label in shown:
            key = matching.short_digest(hashlib.sha256(stored.digest() + box.tobytes()).hexdigest())
            where = number, place.position, place.position - place.number
            rows.append((*where, index, box, labels.get(label, -1), key, matching.short_digest(place.first.digest)))
    advance(shard.records)
    return Pictures(shard, np.array(rows, PICTURE))


def _boxes(record: dict[str, Any], size: tuple[int, int]) -> list[tuple[int, np.ndarray, int]]:
    """Gives the boxes that each show one thing, with their indexes and classes."""
    boxes = np.nan_to_num(record["boxes"]).clip(0, 1)
    sides = (boxes[:, 2:] - boxes[:, :2]) * size
    crowds = np.flatnonzero(record.get("is_crowd", ()))
    chosen = np.setdiff1d(np.flatnonzero(sides.min(1) >= _LEAST_BOX_SIDE), crowds) if all(size) else range(len(boxes))
    return [(index, boxes[index], record["labels"][index]) for index in chosen]


def without_vectors(plan: AuditPlan, listed: Iterable[Pictures]) -> Iterator[Pictures]:
    """Cuts into tasks the pictures that are yet to be embedded, each once."""
    known = {key for table in vectors.read_all(plan.folder) for key in table["key"].tolist()}
    for shard, table in sorted(listed, key=lambda each: each.shard.name):
        new = {key: row for row, key in enumerate(table["key"].tolist()) if key not in known}
        known.update(new)
        yield from (Pictures(shard, table[rows]) for rows in batched(sorted(new.values()), _TASK_PICTURES))


def embed_pictures(plan: AuditPlan, task: Pictures, advance: Callable[[int], None]) -> int:
    """Stores the pictures' vectors and blur, and says how many. An image that does not decode gets none."""
    model, table = plan.embed.load(), task.table
    positions = range(table["position"][0], table["position"][-1] + 1)
    records = zip(positions, _read(plan, plan.parts[table["part"][0]], task.shard, positions), strict=True)
    wanted = ((record["image"], own) for at, record in records if len(own := table[table["position"] == at]))
    cut = ordered_map(lambda each: _cut(*each, plan.size), wanted, usable_cores())
    made = vectors.new_table(0, model.length)
    for batch in batched(itertools.chain.from_iterable(cut), BATCH_SIZE):
        rows = vectors.new_table(len(batch), model.length)
        rows["key"], rows["source"], rows["blur"], pixels = zip(*batch, strict=True)
        embedded = np.nan_to_num(model.embed(np.stack(pixels)))
        rows["vector"] = embedded / np.linalg.norm(embedded, axis=1, keepdims=True).clip(1e-12)
        made = np.concatenate([made, rows])
        advance(len(batch))
    vectors.write(plan.folder, made)
    return len(made)


def _cut(image: bytes | np.ndarray, pictures: np.ndarray, size: tuple[int, int]) -> list[tuple[Any, ...]]:
    """Gives each picture's key, source, blur and pixels. They are stretched, as a crop could lose what is labelled."""
    try:
        pixels = numpy_records.decode_image(image, 3) if isinstance(image, bytes) else geometry.to_rgb(preview(image))
    except ValueError:
        return []
    crops = (geometry.within(pixels, box) for box in pictures["box"].tolist())
    return [
        (picture["key"], picture["source"], blur.blur_of(crop), geometry.resize(crop, size))
        for picture, crop in zip(pictures, crops, strict=True)
    ]
