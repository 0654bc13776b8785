"""Lists the input on workers, in parallel by prefix."""

import functools
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardsmith import storage
from shardsmith.core.catalog import Bucket, Catalog, Census
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Listed, Sample
from shardsmith.engine import journal, listing, packing
from shardsmith.engine.cataloguing import make_catalog
from shardsmith.engine.history import History, parts_to_extend, read_history
from shardsmith.engine.listing import Listing
from shardsmith.engine.reconciling import reconcile
from shardsmith.engine.tasks import TaskContext
from shardsmith.jobs.job import Job, recipe_of
from transforms.local import RunTasks

_HELD_BYTES = 16 << 20


class Inventory(NamedTuple):
    runs: beam.PCollection  # of (bucket, packed samples)
    rejections: beam.PCollection  # those made while listing, and what the steps Noted
    catalog: beam.PCollection  # of one Catalog


def _read_history(_: bytes, recipe: Recipe, with_members: bool) -> History:
    if recipe.output and recipe.publishes:
        if storage.store_of(recipe.output).IS_SERVICE:  # a disk fails at the first write, a bucket only at the commit
            storage.check_output(recipe.output)
        journal.finish_pending(recipe.output, recipe.options.syncs)
    return read_history(recipe) if with_members else History(parts_to_extend(recipe))


def start(pipeline: beam.Pipeline, recipe: Recipe, with_members: bool = True) -> beam.PCollection:
    """Gives the one History. Without members, every sample is listed as a new one."""
    return pipeline | beam.Impulse() | "ReadHistory" >> beam.Map(_read_history, recipe, with_members)


def numbered(pieces: Iterable[Any]) -> Iterator[tuple[int, bytes]]:
    # Pickled here, because Beam's coders refuse a name that is not UTF-8.
    return enumerate(map(pickle.dumps, pieces))


def take_in(recipe: Recipe, listed: Iterable[Listed], history: History) -> Any:
    """Makes a Listing of one piece, or what `selected` needs if steps have yet to decide on its samples."""
    if not recipe.whole_steps():
        return listing.make_listing(recipe, listed, history)
    from shardsmith.engine.selecting import batches

    return batches.set_apart(recipe, listed)


def selected(recipe: Recipe, history: beam.PCollection, taken: beam.PCollection, run_id: str = "") -> beam.PCollection:
    """Takes what `take_in` gives, and gives Listings."""
    if not recipe.whole_steps():
        return taken
    from transforms import selecting

    return selecting.select(recipe, history, taken, run_id)


def _list_piece(recipe: Recipe, piece: bytes, _: TaskContext, history: History) -> Any:
    return take_in(recipe, recipe.list_piece(pickle.loads(piece)), history)


def list_pieces(recipe: Recipe, history: beam.PCollection, pieces: beam.PCollection, run_id: str) -> beam.PCollection:
    """Takes `numbered` pieces, and gives their Listings."""
    run = RunTasks(functools.partial(_list_piece, recipe), run_id, waits=storage.threads_for(recipe.input) > 1)
    taken = (
        pieces
        | "Spread" >> beam.GroupByKey()
        | "Ungroup" >> beam.FlatMapTuple(lambda _, pieces: pieces)
        | "ListPieces" >> beam.ParDo(run, beam.pvalue.AsSingleton(history))
    )
    return selected(recipe, history, taken, run_id)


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
    history: History,
    recipe: Recipe,
    censuses: Iterable[Census],
    unsettled: Iterable[tuple[bytes, bytes]],
    *upstream: Any,  # Catalogs; Beam misreads a closer hint
) -> Iterator[Any]:
    late, reconciled = reconcile(recipe, history, unsettled)
    census = listing.merge([*censuses, late.census])
    if upstream:
        census = listing.with_upstream(census, listing.merge(catalog.census for catalog in upstream))
    yield make_catalog(recipe, census, history.parts, reconciled)
    for bucket, run in late.runs.items():
        yield beam.pvalue.TaggedOutput("runs", (bucket, packing.compress(run)))


def settle(
    recipe: Recipe, history: beam.PCollection, listings: beam.PCollection, upstream: Sequence[Inventory] = ()
) -> Inventory:
    """Makes an Inventory of Listings, which takes over the books of those that the samples came from."""
    listed = listings | "Gather" >> beam.ParDo(_Gather()).with_outputs("rejections", "census", "unsettled", main="runs")
    whole = [beam.pvalue.AsIter(listed.census), beam.pvalue.AsIter(listed.unsettled)]
    whole += [beam.pvalue.AsSingleton(inventory.catalog) for inventory in upstream]
    make = beam.FlatMap(_make_catalog, recipe, *whole).with_outputs("runs", main="catalog")
    settled = history | "MakeCatalog" >> make
    rejections = listed.rejections
    if upstream:
        rejections = (rejections, *(inventory.rejections for inventory in upstream)) | "AllRejections" >> beam.Flatten()
    return Inventory((listed.runs, settled.runs) | "AllRuns" >> beam.Flatten(), rejections, settled.catalog)


def _list_input(recipe: Recipe, history: beam.PCollection, run_id: str = "") -> Inventory:
    find = beam.FlatMap(lambda _: numbered(recipe.source.pieces())).with_output_types(tuple[int, bytes])
    return settle(recipe, history, list_pieces(recipe, history, history | "FindPieces" >> find, run_id))


class TakeInventory(beam.PTransform):
    """Lists a job's input, and settles its splits, class ids and shard counts. Gives an Inventory."""

    def __init__(self, job: Job | Recipe, run_id: str = "") -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._run_id = run_id

    def expand(self, begin: beam.pvalue.PBegin) -> Any:  # Beam warns of any hint but a PCollection
        return _list_input(self._recipe, start(begin.pipeline, self._recipe), self._run_id)


def _unpack(run: tuple[Bucket, bytes], catalog: Catalog) -> list[Sample]:
    return packing.unpack([run[1]], catalog.classes)


class ListSamples(beam.PTransform):
    """Gives a job's samples, with their labels, for a pipeline of your own. The job needs no `output`."""

    def __init__(self, job: Job | Recipe) -> None:
        super().__init__()
        self._recipe = recipe_of(job)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        inventory = _list_input(self._recipe, start(begin.pipeline, self._recipe, with_members=False))
        samples = (
            inventory.runs
            | "SpreadRuns" >> beam.Reshuffle()
            | "Unpack" >> beam.FlatMap(_unpack, beam.pvalue.AsSingleton(inventory.catalog))
        )
        samples.shardsmith_inventory = inventory
        return samples


def inventories_behind(samples: beam.PCollection) -> list[Inventory]:
    """Finds each ListSamples that these samples come from, through whatever steps lie between."""
    found, seen, waiting = [], set(), [samples]
    while waiting:
        if (collection := waiting.pop()) in seen:
            continue
        seen.add(collection)
        if inventory := getattr(collection, "shardsmith_inventory", None):
            found.append(inventory)
        elif collection.producer:
            waiting += collection.producer.inputs
    return found
