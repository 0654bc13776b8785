"""Listing the input on workers, in parallel by prefix."""

import functools
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardsmith import storage
from shardsmith.core.catalog import Bucket, Catalog, Census
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Sample
from shardsmith.engine import journal, listing, packing
from shardsmith.engine.cataloguing import make_catalog
from shardsmith.engine.history import History, read_history
from shardsmith.engine.listing import Listing
from shardsmith.engine.reconciling import reconcile
from shardsmith.engine.tasks import TaskContext
from shardsmith.jobs.job import Job, recipe_of
from transforms.local import RunTasks

_HELD_BYTES = 16 << 20


class Inventory(NamedTuple):
    runs: beam.PCollection  # of (bucket, packed samples)
    rejections: beam.PCollection  # those made while listing
    catalog: beam.PCollection  # of one Catalog


def _read_history(_: bytes, recipe: Recipe) -> History:
    if recipe.output and recipe.publishes:
        journal.finish_pending(recipe.output, recipe.options.syncs)
    return read_history(recipe)


def _find_pieces(_: History, recipe: Recipe) -> Iterator[tuple[int, bytes]]:
    # Pickled here, because Beam's coders refuse a name that is not UTF-8.
    return enumerate(map(pickle.dumps, recipe.source.pieces()))


def _list_piece(recipe: Recipe, piece: bytes, _: TaskContext, history: History) -> Listing:
    return listing.make_listing(recipe, recipe.list_piece(pickle.loads(piece)), history)


class _Gather(beam.DoFn):
    """Merges a bundle's listings, since the shuffle costs by the element and folders can be small."""

    def start_bundle(self) -> None:
        self._runs: dict[Bucket, list[bytes]] = defaultdict(list)
        self._bytes = 0
        self._census = Census()

    def process(self, listed: Listing) -> Iterator[Any]:
        self._census.absorb(listed.census)
        yield from (beam.pvalue.TaggedOutput("rejections", rejection) for rejection in listed.rejections)
        if listed.claims or listed.doubts:
            yield beam.pvalue.TaggedOutput("unsettled", (listed.claims, listed.doubts))
        for bucket, run in listed.runs.items():
            self._runs[bucket].append(run)
            self._bytes += len(run)
        if self._bytes > _HELD_BYTES:
            yield from self._release()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._release())
        yield beam.pvalue.TaggedOutput("census", GlobalWindows.windowed_value(self._census))

    def _release(self) -> Iterator[tuple[Bucket, bytes]]:
        self._bytes = 0
        while self._runs:
            bucket, runs = self._runs.popitem()
            yield bucket, packing.compress(b"".join(runs))


def _make_catalog(
    history: History, recipe: Recipe, censuses: Iterable[Census], unsettled: Iterable[tuple[bytes, bytes]]
) -> Iterator[Any]:
    late, reconciled = reconcile(recipe, history, unsettled)
    yield make_catalog(recipe, listing.merge([*censuses, late.census]), history.parts, reconciled)
    for bucket, run in late.runs.items():
        yield beam.pvalue.TaggedOutput("runs", (bucket, packing.compress(run)))


def settle(recipe: Recipe, history: beam.PCollection, listings: beam.PCollection) -> Inventory:
    """Adds the steps from the Listings to the Inventory."""
    listed = listings | "Gather" >> beam.ParDo(_Gather()).with_outputs("rejections", "census", "unsettled", main="runs")
    whole = (beam.pvalue.AsIter(listed.census), beam.pvalue.AsIter(listed.unsettled))
    settled = history | "MakeCatalog" >> beam.FlatMap(_make_catalog, recipe, *whole).with_outputs(
        "runs", main="catalog"
    )
    return Inventory((listed.runs, settled.runs) | "AllRuns" >> beam.Flatten(), listed.rejections, settled.catalog)


class TakeInventory(beam.PTransform):
    """Lists a job's input, and settles its splits, class ids and shard counts. Gives an Inventory."""

    def __init__(self, job: Job | Recipe, run_id: str = "") -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._run_id = run_id

    def expand(self, begin: beam.pvalue.PBegin) -> Any:  # Beam warns of any hint but a PCollection
        recipe = self._recipe
        history = begin | beam.Impulse() | "ReadHistory" >> beam.Map(_read_history, recipe)
        list_pieces = RunTasks(
            functools.partial(_list_piece, recipe), self._run_id, waits=storage.threads_for(recipe.input) > 1
        )
        listings = (
            history
            | "FindPieces" >> beam.FlatMap(_find_pieces, recipe).with_output_types(tuple[int, bytes])
            | "Spread" >> beam.GroupByKey()
            | "Ungroup" >> beam.FlatMapTuple(lambda _, pieces: pieces)
            | "ListPieces" >> beam.ParDo(list_pieces, beam.pvalue.AsSingleton(history))
        )
        return settle(recipe, history, listings)


def _unpack(run: tuple[Bucket, bytes], catalog: Catalog) -> list[Sample]:
    return packing.unpack([run[1]], catalog.classes)


class ListSamples(beam.PTransform):
    """A job's samples, with their labels, for a pipeline of your own. The job needs no `output`."""

    def __init__(self, job: Job | Recipe) -> None:
        super().__init__()
        self._recipe = recipe_of(job)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        inventory = begin | TakeInventory(self._recipe)
        return (
            inventory.runs
            | "Spread" >> beam.Reshuffle()
            | "Unpack" >> beam.FlatMap(_unpack, beam.pvalue.AsSingleton(inventory.catalog))
        )
