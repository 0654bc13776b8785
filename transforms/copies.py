"""Groups the copies among images. Every element is a table of many rows, as a shuffle costs by the element."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.common.pickles import deflated, inflated
from shardsmith.copies import batches
from shardsmith.copies.candidates import Hashes

_Key = tuple[int, int]  # a share's number, and how many there are
_Share = tuple[_Key, Iterable[Any]]  # with the packed tables that were sent to it


class GroupCopies(beam.PTransform):
    """Takes batches of `Signed` images, and gives one `Groups`. No worker holds more than a share of the signatures."""

    def __init__(self, images_per_share: int = 16_384) -> None:
        super().__init__()
        self._images_per_share = images_per_share

    def expand(self, signed: beam.PCollection) -> beam.PCollection:
        sizes = beam.pvalue.AsIter(signed | "Sizes" >> beam.Map(lambda batch: len(batch.ids)))
        once = signed.pipeline | "CountOnce" >> beam.Impulse()
        shares = once | "Count" >> beam.Map(_count_shares, sizes, self._images_per_share)
        images = signed | "Spread" >> beam.FlatMap(_spread, beam.pvalue.AsSingleton(shares))
        hashed = images | "ToHash" >> beam.GroupByKey() | "Hash" >> beam.FlatMap(_hash).with_outputs("hashes", "kept")
        pairs = hashed.hashes | "ToSearch" >> beam.GroupByKey() | "Search" >> beam.FlatMap(_search)
        to_ask = (hashed.kept, pairs) | "PairsAndImages" >> beam.Flatten() | "ToAsk" >> beam.GroupByKey()
        asked = to_ask | "Ask" >> beam.FlatMap(_ask) | "ToAnswer" >> beam.GroupByKey()
        links = asked | "Answer" >> beam.FlatMap(lambda share: batches.answer(map(inflated, share[1])))
        group = beam.Map(lambda _, pieces: batches.to_groups(pieces), beam.pvalue.AsIter(links))
        return signed.pipeline | "Once" >> beam.Impulse() | "Group" >> group


def signed(scans: Any) -> Iterator[Any]:
    """Gives the first pass's Scans as a batch to search, if they have signatures."""
    if scans.signatures.size:
        yield batches.Signed(scans.states, scans.scans["digest"].copy(), scans.signatures)


def _count_shares(_: bytes, sizes: Iterable[int], images_per_share: int) -> int:
    return batches.count_shares(sum(sizes), images_per_share)


def _spread(batch: batches.Signed, shares: int) -> Iterator[Any]:
    return _addressed(batches.spread(batch, shares), shares)


def _hash(share: _Share) -> Iterator[Any]:
    """Sets the hashes apart, so that their shuffle, which is the largest, carries nothing else."""
    (here, shares), tables = share
    for number, table in batches.hash_images(map(inflated, tables), here, shares):
        tag = "hashes" if isinstance(table, Hashes) else "kept"
        yield beam.pvalue.TaggedOutput(tag, ((number, shares), deflated(table)))


def _search(share: _Share) -> Iterator[Any]:
    (_, shares), tables = share
    return _addressed(batches.search_bucket(map(inflated, tables), shares), shares)


def _ask(share: _Share) -> Iterator[Any]:
    (here, shares), tables = share
    return _addressed(batches.ask(map(inflated, tables), here, shares), shares)


def _addressed(sent: batches.Sent, shares: int) -> Iterator[tuple[_Key, bytes]]:
    return (((number, shares), deflated(table)) for number, table in sent)
