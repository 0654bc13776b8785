"""Listing one piece of the input into packed samples and a count of what was seen."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from shardsmith.core.catalog import Bucket, Census
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Fact, Ignored, Rejection, Sample
from shardsmith.core.unread import kind_of_data
from shardsmith.engine import packing
from shardsmith.engine.history import UNCHANGED, History, Place

HELD = "shard "


def merge(censuses: Iterable[Census]) -> Census:
    total = Census()
    for census in censuses:
        total.absorb(census)
    return total


class Listing(NamedTuple):
    runs: dict[Bucket, bytes]
    rejections: list[Rejection]
    census: Census


def held_bucket(place: Place) -> Bucket:
    """For the samples of one shard that the dataset has already."""
    return place[0], f"{HELD}{place[1]}"


def list_piece(recipe: Recipe, piece: Any, history: History | None = None) -> Listing:
    census, rejections = Census(), []
    entries: dict[Bucket, list[bytes]] = defaultdict(list)
    held: dict[Place, list[bytes]] = defaultdict(list)
    for item in recipe.list_piece(piece):
        if isinstance(item, Sample):
            place, is_unchanged, is_new = history.judge(item) if history else (None, False, True)
            for name in item.classes:
                census.class_sizes[place[0] if place else item.split, name] += 1
            group, order = recipe.sharding.place(item)
            entry = packing.pack(Sample(item.key, item.split, (), extra=UNCHANGED) if is_unchanged else item, order)
            if place:
                held[place].append(entry)
            if not is_new:
                continue
            # `ascii`, because Beam cannot encode a key with the surrogates of a name that is not UTF-8.
            entries[item.split, ascii(group)].append(entry)
            census.estimated_bytes[item.split] += recipe.encoder.estimate_bytes(item)
        elif isinstance(item, Fact):
            census.facts[item.name] = item.value
        elif isinstance(item, Rejection):
            rejections.append(item)
            census.rejected[item.split] += 1
            census.some_rejection.setdefault(item.reason, item)
        elif isinstance(item, Ignored):
            census.ignored[item.split] += item.files
            if item.files and (kind := kind_of_data(item.path)):
                census.unread[kind] += item.files
                census.some_unread.setdefault(kind, item.path)
        else:
            census.skipped[item.split] += item.inputs
    census.buckets.update({bucket: len(run) for bucket, run in entries.items()})
    for place, run in held.items():
        census.held[place[0]] += len(run)
        entries[held_bucket(place)] = run
    return Listing({bucket: b"".join(run) for bucket, run in entries.items()}, rejections, census)
