"""Grouping the copies among images. Every element is a table of many rows, as a shuffle costs by the element."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.copies import batches
from shardsmith.copies.columns import joined


class GroupCopies(beam.PTransform):
    """From batches of `Signed` images to one `Groups`. No worker holds more than a share of the signatures."""

    def __init__(self, images_per_share: int = 16_384) -> None:
        super().__init__()
        self._images_per_share = images_per_share

    def expand(self, signed: beam.PCollection) -> beam.PCollection:
        shares = beam.pvalue.AsSingleton(
            signed
            | "Sizes" >> beam.Map(lambda batch: len(batch.ids))
            | "Count" >> beam.CombineGlobally(sum)
            | "Shares" >> beam.Map(batches.count_shares, self._images_per_share)
        )

        def send(step: Callable[..., Iterator[tuple[int, Any]]]) -> beam.PTransform:
            return beam.FlatMap(step, shares).with_output_types(tuple[int, Any])

        digests = signed | "ByDigest" >> send(batches.by_digest) | "Digests" >> _Gather()
        named = signed | "ByName" >> send(batches.by_name) | "Names" >> _Gather()
        images = named | "Distinct" >> beam.MapTuple(_distinct).with_output_types(tuple[int, Any])
        pairs = (
            images
            | "Hash" >> send(lambda share, count: batches.by_bucket(share[1], count))
            | "Buckets" >> beam.GroupByKey()
            | "Search" >> send(lambda bucket, count: batches.search_bucket(bucket[1], count))
        )
        asked = (
            (images, pairs)
            | "WithLater" >> beam.CoGroupByKey()
            | "Ask" >> send(lambda share, count: batches.ask(*_beside_images(share), count))
        )
        near = (
            (images, asked)
            | "WithEarlier" >> beam.CoGroupByKey()
            | "Answer" >> beam.FlatMap(lambda share: batches.answer(*_beside_images(share)))
        )
        equal = (digests, named) | "Keyed" >> beam.Flatten() | beam.Values() | "Equal" >> beam.Map(batches.link_equals)
        links = (equal, near) | "Links" >> beam.Flatten() | "AllLinks" >> beam.combiners.ToList()
        return links | "Group" >> beam.Map(batches.to_groups)


class _Gather(beam.PTransform):
    """From pieces of shares to each share as one table."""

    def expand(self, pieces: beam.PCollection) -> beam.PCollection:
        return pieces | beam.GroupByKey() | beam.MapTuple(lambda number, tables: (number, joined(tables)))


def _distinct(number: int, images: batches.Keyed) -> tuple[int, batches.Keyed]:
    return number, batches.distinct(images)


def _beside_images(share: tuple[int, Any]) -> tuple[batches.Keyed, list[Any]]:
    _, ((images,), pieces) = share
    return images, list(pieces)
