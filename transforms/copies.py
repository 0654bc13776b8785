"""Grouping the copies among images. Every element is a table of many rows, as a shuffle costs by the element."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.copies import batches

_Key = tuple[int, int]  # a share's number, and how many there are


class GroupCopies(beam.PTransform):
    """Takes batches of `Signed` images, and gives one `Groups`. No worker holds more than a share of the signatures."""

    def __init__(self, images_per_share: int = 16_384) -> None:
        super().__init__()
        self._images_per_share = images_per_share

    def expand(self, signed: beam.PCollection) -> beam.PCollection:
        sizes = beam.pvalue.AsIter(signed | "Sizes" >> beam.Map(lambda batch: len(batch.ids)))
        once = signed.pipeline | "CountOnce" >> beam.Impulse()
        shares = once | "Count" >> beam.Map(_count_shares, sizes, self._images_per_share)
        tables = signed | "Spread" >> beam.FlatMap(_spread, beam.pvalue.AsSingleton(shares))
        for name, step in {"Hash": batches.hash_images, "Search": batches.search_bucket, "Ask": batches.ask}.items():
            tables = tables | f"To{name}" >> beam.GroupByKey() | name >> beam.FlatMap(_run, step)
        asked = tables | "ToAnswer" >> beam.GroupByKey()
        links = asked | "Answer" >> beam.FlatMap(lambda share: batches.answer(share[1]))
        group = beam.Map(lambda _, pieces: batches.to_groups(pieces), beam.pvalue.AsIter(links))
        return signed.pipeline | "Once" >> beam.Impulse() | "Group" >> group


def _count_shares(_: bytes, sizes: Iterable[int], images_per_share: int) -> int:
    return batches.count_shares(sum(sizes), images_per_share)


def _spread(batch: batches.Signed, shares: int) -> Iterator[tuple[_Key, Any]]:
    return (((number, shares), table) for number, table in batches.spread(batch, shares))


def _run(share: tuple[_Key, Iterable[Any]], step: Callable[..., batches.Sent]) -> Iterator[tuple[_Key, Any]]:
    (own_number, shares), tables = share
    return (((number, shares), table) for number, table in step(tables, own_number, shares))
