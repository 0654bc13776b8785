"""Opens a split as a stream, and joins streams."""

import hashlib
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardsmith import storage
from shardsmith.common.names import split_named
from shardsmith.common.threads import ordered_map
from shardsmith.dataset.manifest import Part, Shard, index_file
from shardsmith.dataset.snapshots import open_version
from shardsmith.errors import UsageError
from shardsmith.readers.origins import Origins
from shardsmith.readers.payloads import Payloads
from shardsmith.readers.preparing import Transform, preparation_for
from shardsmith.readers.shaping import shaping_for
from shardsmith.readers.shares import choose, content_digest
from shardsmith.readers.streaming import frameworks, order, windows
from shardsmith.readers.streaming.feeds import Feed
from shardsmith.readers.streaming.order import EachOnce, Order
from shardsmith.readers.streaming.plan import Plan
from shardsmith.readers.streaming.stream import Sharing, Stream

_SHARDS_MEASURED = 16


def stream(
    dataset: str | os.PathLike[str],
    split: str | Sequence[str] = "train",
    shuffle: bool = True,
    seed: int = 0,
    transform: Transform | None = None,
    *,
    image_size: int | tuple[int, int] | None = None,
    fit: str = "stretch",
    as_supervised: bool = False,
    decode: bool = True,
    with_source: bool = False,
    as_torch: bool = False,
    weights: str | Mapping[Any, float] | None = None,
    equal_lengths: bool | None = None,
    batch_size: int = 1,
    rank: int | None = None,
    world_size: int | None = None,
    version: int | str | None = None,
) -> Stream:
    """Opens a split for reading shard after shard, without TensorFlow. PyTorch's DataLoader takes it as it is.

    Args:
      dataset: the folder that a job wrote, on any store, compressed or not.
      split: a split, or the name of a part when a split has several. A list of them is read as one.
      shuffle: a new order in each pass, or for each `set_epoch` once that is called. Otherwise the stored order.
      seed: decides those orders. Every rank must give the same.
      transform: a function from each sample to what is given in its place.
      image_size: height and width to bring `image` and its masks to, so that they can be batched.
      fit: how: "stretch", "crop" to the middle, or "pad" with zeros. Boxes and keypoints follow.
      as_supervised: give (input, target) pairs instead of dicts. A detection's target is a dict.
      decode: if False, JPEGs and PNGs stay encoded, for a decoder of your own.
      with_source: add `key`, `path` and `source_size`. A pair gets them as a third item.
      as_torch: give torchvision's `tv_tensors`, with boxes and keypoints in pixels.
      weights: "balanced" draws each class equally often. {"cat": 3} makes a cat three times as likely as a record
        of a class that is not named. An epoch keeps its length.
      equal_lengths: cut every rank's share to the shortest one, as synchronous training needs. By default a split
        for training is cut, and no other.
      batch_size: workers get whole batches of this size, so that only one is short. By default the DataLoader's.
      rank: which of `world_size` disjoint shares to read. By default PyTorch or JAX says.
      world_size: if the split was written with as many `--workers`, each rank reads its own folder.
      version: a number or a tag. By default the current one. Later commits do not change what is read.
    """
    snapshot = open_version(dataset, version)
    part = choose(snapshot.manifest, split)
    if operator.index(batch_size) < 1:
        raise UsageError(f"batch_size is {batch_size}, and must be at least 1.")
    origins = Origins(snapshot.output, part, snapshot.version)
    shaping = shaping_for(part, decode, image_size, as_supervised, fit, with_source)
    preparation = preparation_for(part, shaping, origins, as_torch, transform)
    feed = Feed(
        snapshot.output, part, snapshot.version, preparation, _record_bytes(snapshot.output, part, snapshot.version)
    )
    sharing = Sharing(
        _is_for_training(part) if equal_lengths is None else bool(equal_lengths),
        operator.index(batch_size),
        None if rank is None and world_size is None else frameworks.checked_rank(rank, world_size),
    )
    return Stream([feed], _plan(feed, bool(shuffle), operator.index(seed), origins, weights), sharing, part.classes)


def mix(streams: Mapping[Stream, float], *, seed: int = 0) -> Stream:
    """Joins streams, each of which gives its share of the samples: `mix({photos: 0.7, drawings: 0.3})`.

    An epoch is as long as theirs together. A stream that runs out starts again in a new order, and one that does not
    goes on in the next epoch. Classes of one name get one id: the first stream keeps its own, and further names
    follow. Each stream's transform already sees those ids.
    """
    from shardsmith.readers.streaming import sampling

    if not (isinstance(streams, Mapping) and streams and all(isinstance(each, Stream) for each in streams)):
        raise UsageError("mix takes a dict from each stream to its share, as in mix({a: 0.7, b: 0.3}).")
    shares = [sampling.checked_weight(share) for share in streams.values()]
    if not any(shares) or any(
        share and not each.plan.order.length for each, share in zip(streams, shares, strict=True)
    ):
        raise UsageError("mix needs a share above 0, and records in each stream that has one.")
    if len({each.sharing[1:] for each in streams}) > 1:
        raise UsageError("The streams of a mix must all have the same batch_size, rank and world_size.")
    classes = dict(next(iter(streams)).classes)
    for name in (name for each in streams for name in each.classes if name not in classes):
        classes[name] = max(classes.values(), default=-1) + 1
    feeds = [
        feed._replace(
            preparation=replace(feed.preparation, ids={n: classes[name] for name, n in feed.part.classes.items()})
        )
        for each in streams
        for feed in each.feeds
    ]
    mixed = sampling.Mixed([each.plan.order for each in streams], shares, operator.index(seed))
    terms = {
        "seed": mixed.seed,
        "mix": [{"share": n, **each.plan.terms} for each, n in zip(streams, shares, strict=True)],
    }
    sharing = next(iter(streams)).sharing._replace(equal_lengths=any(each.sharing.equal_lengths for each in streams))
    return Stream(feeds, Plan(mixed, mixed.seed, _windowing(feeds, True), terms), sharing, classes)


def _plan(feed: Feed, shuffle: bool, seed: int, origins: Origins, weights: Any) -> Plan:
    part, key = feed.part, seed if shuffle else None
    is_compressed, hosts = part.compression != "none", part.settings.get("workers") or 0
    # Any change to the order of a stream must raise its version, or a checkpoint would resume wrongly.
    terms = {"content": content_digest(part), "order_version": 2 if is_compressed or hosts else 1}
    terms |= {"shuffle": shuffle, "seed": seed}
    plain = EachOnce(order.stored([shard.records for shard in part.shards]), key)
    if weights is None:
        runs = list(zip(plain.shards, part.shards, strict=True))
        folders: list[Order] = [EachOnce([run for run, shard in runs if shard.worker == n], key) for n in range(hosts)]
        return Plan(plain, key, _windowing([feed], shuffle), terms, tuple(folders))
    from shardsmith.readers.streaming import sampling

    if not shuffle:
        raise UsageError("weights draw records by chance, so they need shuffle=True.")
    each = sampling.record_weights(origins.labels(), part.classes, weights)
    terms["weights"] = hashlib.sha256(each.tobytes()).hexdigest()[:16]
    return Plan(sampling.Weighted(plain, each, is_compressed), key, _windowing([feed], True), terms)


def _is_for_training(part: Part) -> bool:
    """Says whether it has a split called so, or joins several folds."""
    names = [part.split, *part.name.split("+")]
    folds = {name for name in names if name.startswith("fold_")}
    return len(folds) > 1 or any(split_named(name.partition("_")[0]) in ("train", "trainval") for name in names)


def _record_bytes(folder: str, part: Part, version: int) -> int:
    """Gives a record's mean size. For compressed shards it is the highest among some of them, by their indexes."""
    if part.compression == "none":
        return part.record_bytes

    files = Payloads(folder, part, version, needed=())

    def mean_of(shard: Shard) -> int:
        last = files.read_side_file(index_file(shard.name)).split()[-2:]
        return sum(map(int, last)) // shard.records

    shards = [shard for shard in part.shards if shard.records]
    some = shards[:: -max(1, len(shards) // _SHARDS_MEASURED)]
    return max(ordered_map(mean_of, some, storage.threads_for(folder)), default=0)


def _windowing(feeds: Sequence[Feed], shuffles: bool) -> windows.ShuffleWindowing:
    is_compressed = any(feed.part.compression != "none" for feed in feeds)
    is_remote = any(storage.store_of(feed.folder).IS_SERVICE for feed in feeds)
    return windows.windowing_for(max(feed.record_bytes for feed in feeds), shuffles, is_compressed, is_remote)
