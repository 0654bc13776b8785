"""Grouping the copies among images. Every element is a table of many rows, as a shuffle costs by the element."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.copies import batches

_Key = tuple[int, int]  # a share's number, and how many there are


class GroupCopies(beam.PTransform):
    """From batches of `Signed` images to one `Groups`. No worker holds more than a share of the signatures."""

    def __init__(self, images_per_share: int = 16_384) -> None:
        super().__init__()
        self._images_per_share = images_per_share

    def expand(self, signed: beam.PCollection) -> beam.PCollection:
        sizes = beam.pvalue.AsList(signed | "Sizes" >> beam.Map(lambda batch: len(batch.ids)))
        tables = signed | "Spread" >> beam.FlatMap(_spread, sizes, self._images_per_share)
        for name, step in {"Hash": batches.hash_images, "Search": batches.search_bucket, "Ask": batches.ask}.items():
            tables = tables | f"To{name}" >> beam.GroupByKey() | name >> beam.FlatMap(_run, step)
        asked = tables | "ToAnswer" >> beam.GroupByKey()
        links = asked | "Answer" >> beam.FlatMap(lambda share: batches.answer(share[1]))
        group = beam.Map(lambda _, pieces: batches.to_groups(pieces), beam.pvalue.AsIter(links))
        return signed.pipeline | "Once" >> beam.Impulse() | "Group" >> group


def _spread(batch: batches.Signed, sizes: list[int], images_per_share: int) -> Iterator[tuple[_Key, Any]]:
    shares = batches.count_shares(sum(sizes), images_per_share)
    return (((number, shares), table) for number, table in batches.spread(batch, shares))


def _run(share: tuple[_Key, Iterable[Any]], step: Callable[..., batches.Sent]) -> Iterator[tuple[_Key, Any]]:
    (own_number, shares), tables = share
    return (((number, shares), table) for number, table in step(tables, own_number, shares))
