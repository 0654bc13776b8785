"""Lists the input on workers, in parallel by prefix."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardsmith import storage
from shardsmith.common.pickles import deflated, inflated
from shardsmith.core.parts import Sight
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import Bucket, ListingStats
from shardsmith.engine import inventory, packing
from shardsmith.engine.history import History, read_history
from shardsmith.engine.listing import Listing
from shardsmith.engine.tasks import TaskContext
from shardsmith.job import Job, recipe_of
from shardsmith.samples import Sample
from transforms.local import RunTasks, is_local, park, spill
from transforms.parking import collect

_HELD_BYTES = 16 << 20


class Inventory(NamedTuple):
    runs: beam.PCollection  # of (bucket, packed samples)
    rejections: beam.PCollection  # those made while listing, and what the steps Noted
    run_plan: beam.PCollection  # of one RunPlan


def start(pipeline: beam.Pipeline, recipe: Recipe, places_samples: bool = True) -> beam.PCollection:
    return pipeline | beam.Impulse() | "ReadHistory" >> beam.Map(lambda _: read_history(recipe, places_samples))


def numbered(find: Callable[[], Iterable[Any]]) -> Iterator[tuple[int, bytes]]:
    # Pickled here, because Beam's coders refuse a name that is not UTF-8.
    return enumerate(map(deflated, inventory.find_pieces(find)))


def _list_piece(recipe: Recipe, piece: bytes, _: TaskContext, history: History) -> Any:
    return inventory.list_piece(recipe, history, inflated(piece))


def list_pieces(recipe: Recipe, history: beam.PCollection, pieces: beam.PCollection, run_id: str) -> beam.PCollection:
    """Takes `numbered` pieces, and gives their Listings."""
    run = RunTasks(functools.partial(_list_piece, recipe), run_id, waits=storage.threads_for(recipe.input) > 1)
    return (
        pieces
        | "Spread" >> beam.GroupByKey()
        | "Ungroup" >> beam.FlatMapTuple(lambda _, pieces: pieces)
        | "ListPieces" >> beam.ParDo(run, beam.pvalue.AsSingleton(history))
    )


class _Gather(beam.DoFn):
    """Merges a bundle's listings, since the shuffle costs by the element and folders can be small."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def start_bundle(self) -> None:
        self._runs: dict[Bucket, list[bytes]] = defaultdict(list)
        self._bytes = 0
        self._stats = ListingStats()

    def process(self, listed: Listing) -> Iterator[Any]:
        self._stats.absorb(listed.stats)
        yield from (beam.pvalue.TaggedOutput("rejections", rejection) for rejection in listed.rejections)
        yield from (beam.pvalue.TaggedOutput("batches", park(batch, self._run_id)) for batch in listed.batches)
        for bucket, run in listed.runs.items():
            self._runs[bucket].append(run)
            self._bytes += len(run)
        if self._bytes > _HELD_BYTES:
            yield from self._release()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._release())
        yield beam.pvalue.TaggedOutput("stats", GlobalWindows.windowed_value(self._stats))

    def _release(self) -> Iterator[tuple[Bucket, Any]]:
        self._bytes = 0
        while self._runs:
            bucket, runs = self._runs.popitem()
            yield bucket, park(packing.compress(b"".join(runs)), self._run_id)


def _shortlist(_: bytes, recipe: Recipe, history: History, batches: Iterable[Any], run_id: str) -> Iterator[Any]:
    for number, (kind, item) in enumerate(inventory.shortlist(recipe, history, collect(batches))):
        yield beam.pvalue.TaggedOutput(kind, (number, item) if kind == "Unseen" else park(item, run_id))


def _examine(recipe: Recipe, can_spill: bool, task: tuple[int, Iterable[Any]], context: TaskContext) -> Any:
    (unseen,) = task[1]
    return inventory.examine(recipe, unseen, context, can_spill)


def _park_scans(scans: Any, run_id: str) -> Any:
    return park(scans._replace(prepared=scans.prepared and spill(scans.prepared, run_id)), run_id)


def _first_pass(recipe: Recipe, history: beam.PCollection, batches: beam.PCollection, run_id: str) -> dict[str, Any]:
    """Gives the side inputs of `_make_run_plan`. They are empty for a run in which no sample waits for a table."""
    shortlist = beam.FlatMap(_shortlist, recipe, beam.pvalue.AsSingleton(history), beam.pvalue.AsIter(batches), run_id)
    # Not from `history`: Beam's in-process runner stalls at a Flatten whose source a later stage reads too.
    once = history.pipeline | "ShortlistOnce" >> beam.Impulse()
    listed = once | "Shortlist" >> shortlist.with_outputs("Batch", "Scans", "Unseen", "ListingStats")
    examine = RunTasks(
        functools.partial(_examine, recipe, bool(run_id)),
        run_id,
        lambda task: sum(unseen.samples for unseen in task[1]),
        doing="Examining",
    )
    unseen = listed.Unseen | "KeyUnseen" >> beam.Map(lambda task: task).with_output_types(tuple[int, Any])
    examined = unseen | "SpreadUnseen" >> beam.GroupByKey() | "Examine" >> beam.ParDo(examine)
    sides = {"warned": beam.pvalue.AsIter(listed.ListingStats), "batches": beam.pvalue.AsIter(listed.Batch)}
    if recipe.sees < Sight.LIKENESS or is_local(history.pipeline):
        examined = examined | "ParkScans" >> beam.Map(_park_scans, run_id)
        return sides | {"scans": beam.pvalue.AsIter(examined), "known": beam.pvalue.AsIter(listed.Scans)}
    from transforms.copies import GroupCopies, signed

    scans = (listed.Scans, examined) | "AllScans" >> beam.Flatten()
    unsigned = scans | "Unsign" >> beam.Map(lambda each: each.without_signatures())
    groups = scans | "Signatures" >> beam.FlatMap(signed) | GroupCopies()
    return sides | {"scans": beam.pvalue.AsIter(unsigned), "groups": beam.pvalue.AsSingleton(groups)}


def _make_run_plan(
    history: History, recipe: Recipe, run_id: str, piece_stats: Any, *upstream: Any, **seen: Any
) -> Iterator[Any]:
    piece_stats, scans = (
        itertools.chain(piece_stats, collect(seen["warned"])),
        collect(itertools.chain(seen.get("known", ()), seen["scans"])),
    )
    run_plan, late = inventory.settle(
        recipe, history, piece_stats, collect(seen["batches"]), scans, seen.get("groups"), upstream
    )
    yield run_plan
    yield from (beam.pvalue.TaggedOutput("rejections", line) for line in late.rejections)
    for bucket, run in late.runs.items():
        yield beam.pvalue.TaggedOutput("runs", (bucket, park(packing.compress(run), run_id)))


def settle(
    recipe: Recipe,
    history: beam.PCollection,
    listings: beam.PCollection,
    upstream: Sequence[Inventory] = (),
    run_id: str = "",
) -> Inventory:
    """Makes an Inventory of Listings, with the counts and rejections of any `upstream` ones."""
    listed = listings | "Gather" >> beam.ParDo(_Gather(run_id)).with_outputs(
        "rejections", "stats", "batches", main="runs"
    )
    run_plans = [beam.pvalue.AsSingleton(each.run_plan) for each in upstream]
    seen = _first_pass(recipe, history, listed.batches, run_id)
    make = beam.FlatMap(_make_run_plan, recipe, run_id, beam.pvalue.AsIter(listed.stats), *run_plans, **seen)
    settled = history | "MakeRunPlan" >> make.with_outputs("runs", "rejections", main="run_plan")
    rejections = (listed.rejections, settled.rejections, *(each.rejections for each in upstream))
    runs = (listed.runs, settled.runs) | "AllRuns" >> beam.Flatten()
    return Inventory(runs, rejections | "AllRejections" >> beam.Flatten(), settled.run_plan)


def _list_input(recipe: Recipe, history: beam.PCollection, run_id: str = "") -> Inventory:
    find = beam.FlatMap(lambda _: numbered(recipe.source.pieces)).with_output_types(tuple[int, bytes])
    return settle(recipe, history, list_pieces(recipe, history, history | "FindPieces" >> find, run_id), (), run_id)


class TakeInventory(beam.PTransform):
    """Lists a job's input, and settles its splits, class ids and shard counts. Gives an Inventory."""

    def __init__(self, job: Job | Recipe, run_id: str = "") -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._run_id = run_id

    def expand(self, begin: beam.pvalue.PBegin) -> Any:  # Beam warns of any hint but a PCollection
        return _list_input(self._recipe, start(begin.pipeline, self._recipe), self._run_id)


def _unpack(run: tuple[Bucket, bytes], run_plan: RunPlan) -> list[Sample]:
    return [run_plan.respelt(sample) for sample in packing.unpack([run[1]], run_plan.ids)]


class ListSamples(beam.PTransform):
    """Gives a job's samples, with their labels, for a pipeline of your own. The job needs no `output`."""

    def __init__(self, job: Job | Recipe) -> None:
        super().__init__()
        self._recipe = recipe_of(job)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        taken = _list_input(self._recipe, start(begin.pipeline, self._recipe, places_samples=False))
        samples = (
            taken.runs
            | "SpreadRuns" >> beam.Reshuffle()
            | "Unpack" >> beam.FlatMap(_unpack, beam.pvalue.AsSingleton(taken.run_plan))
        )
        samples.shardsmith_inventory = taken
        return samples


def inventories_behind(samples: beam.PCollection) -> list[Inventory]:
    """Finds each ListSamples that these samples come from, through whatever steps lie between."""
    found, seen, waiting = [], set(), [samples]
    while waiting:
        if (collection := waiting.pop()) in seen:
            continue
        seen.add(collection)
        if taken := getattr(collection, "shardsmith_inventory", None):
            found.append(taken)
        elif collection.producer:
            waiting += collection.producer.inputs
    return found
