"""Runs the whole engine as one transform, for a job's own input or for what a user's pipeline gives."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam

from shardsmith.core.recipe import Recipe
from shardsmith.engine import inventory
from shardsmith.engine.forecasting import forecast
from shardsmith.engine.history import History
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import split_name
from shardsmith.job import Job, recipe_of
from shardsmith.jobs.classification import recipe_for_rows
from shardsmith.samples import Sample
from shardsmith.sources.table import label_tables
from transforms import listing
from transforms.listing import Inventory, TakeInventory
from transforms.planning import PlanShards
from transforms.publishing import CommitDataset
from transforms.writing import WriteShards

_BATCH = 1000


class ConvertDataset(beam.PTransform):
    """Runs a job, with all the guarantees, and gives one Summary. The graph's size is the same for any input."""

    def __init__(self, job: Job | Recipe, run_id: str = "") -> None:
        super().__init__()
        self._recipe = recipe_of(job)
        self._recipe.check_output()
        self._run_id = run_id

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return _write(self._recipe, begin | TakeInventory(self._recipe, self._run_id), self._run_id)


class WriteDataset(beam.PTransform):
    """Writes rows or samples as a dataset, with all the guarantees, and gives one Summary.

        rows | WriteDataset("records", num_shards=8, max_side=512)
        pipeline | ListSamples(job) | beam.Filter(mine) | WriteDataset(job)

    Rows are dicts with a label table's columns, and the keywords are the flags of `classification`.
    """

    def __init__(self, output: str | os.PathLike[str] | Job | Recipe, **flags: Any) -> None:
        self._takes_samples = isinstance(output, Job | Recipe)
        if not isinstance(output, Job | Recipe):
            self._recipe = recipe_for_rows(os.fspath(output), **flags)
        elif flags:
            raise UsageError(f"WriteDataset takes a job's flags from the job. Give {min(flags)!r} to that.")
        else:
            self._recipe = _with_final_splits(recipe_of(output))
        self._recipe.check_output()
        super().__init__()

    def default_label(self) -> str:
        """Lets two stand in one pipeline. A slash would nest the step in a runner's display."""
        return f"WriteDataset({ascii(self._recipe.output)[1:-1].strip('/').replace('/', '.')})"

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        recipe = self._recipe
        history = listing.start(elements.pipeline, recipe)
        whole = elements | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
        if self._takes_samples:
            batches = whole | "Batch" >> beam.BatchElements(_BATCH, _BATCH)
            taken = batches | "List" >> beam.Map(_list_samples, recipe, beam.pvalue.AsSingleton(history))
            return _write(recipe, listing.settle(recipe, history, taken, listing.inventories_behind(elements)))
        cells = beam.pvalue.AsIter(whole | "ToCells" >> beam.Map(label_tables.as_cells))
        pieces = history | "FindPieces" >> beam.FlatMap(_find_pieces, recipe, cells)
        return _write(recipe, listing.settle(recipe, history, listing.list_pieces(recipe, history, pieces, "")))


def _with_final_splits(recipe: Recipe) -> Recipe:
    """ListSamples has divided the samples already, so their train must not be divided again."""
    from shardsmith.selection.dividing import Divide

    steps = [replace(step, carves=False) if isinstance(step, Divide) else step for step in recipe.steps]
    return replace(recipe, steps=steps)


def _find_pieces(_: History, recipe: Any, cells: Iterable[Any]) -> Iterator[tuple[int, bytes]]:
    return listing.numbered(lambda: label_tables.pieces_of_rows(recipe.source, cells))


def _list_samples(samples: Iterable[Any], recipe: Recipe, history: History) -> Any:
    is_divided = any(step.gives_splits for step in recipe.whole_steps())
    return inventory.take_in(recipe, history, (_as_listed(sample, is_divided) for sample in samples))


def _as_listed(sample: Any, is_divided: bool) -> Sample:
    """Classes are numbered again, as the user's steps may have changed which there are."""
    if not isinstance(sample, Sample):
        raise ShardsmithError(f"WriteDataset(job) takes what ListSamples gives, but got {sample!r:.80}.")
    try:
        split_name(split := sample.split or "train")
    except ValueError as error:
        raise ShardsmithError(f"The split of {sample.location}: {error}.") from None
    return sample._replace(split=sample.split if is_divided else split, labels=() if sample.classes else sample.labels)


def _write(recipe: Recipe, taken: Inventory, run_id: str = "") -> beam.PCollection:
    if recipe.options.plan:
        estimate = beam.Map(functools.partial(forecast, recipe), beam.pvalue.AsIter(taken.runs))
        return taken.run_plan | "Estimate" >> estimate
    plans = taken | PlanShards(recipe, run_id)
    return plans | WriteShards(recipe, taken.run_plan, run_id) | CommitDataset(recipe, taken)
