"""Prepares the first pass on one worker, by finding which samples are still wanted and which of them must be read."""

import io
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.common.text import counted
from shardsmith.core.parts import Sight, WholeStep
from shardsmith.core.recipe import Recipe
from shardsmith.core.table import Role, SampleTable
from shardsmith.dataset import manifest, matching
from shardsmith.engine import output_state
from shardsmith.engine.history import History
from shardsmith.engine.selecting import holdings, prepared, scanning, tabulating
from shardsmith.engine.selecting.batches import MOST_SAMPLES, TASK_BYTES, TASK_SAMPLES, Batch, spans
from shardsmith.engine.selecting.cache import Cache
from shardsmith.engine.selecting.scanning import Scans
from shardsmith.engine.tasks import TaskContext
from shardsmith.samples import Sample
from shardsmith.storage import links

logger = logging.getLogger(__name__)


class Unseen(NamedTuple):
    """Holds a task of the first pass: batches, each with a mask of the samples that it has yet to read."""

    batches: Sequence[tuple[Batch, np.ndarray]]
    cache: Cache
    keeps_signatures: bool

    @property
    def samples(self) -> int:
        return sum(int(is_unseen.sum()) for _, is_unseen in self.batches)


def shortlist(recipe: Recipe, history: History, listed: Iterable[Batch]) -> Iterator[Batch | Scans | Unseen]:
    """Yields a Batch for all that the table is to have, and Scans, or the task that gives them, where it needs any."""
    table, batches = tabulating.of_names(recipe, listed)
    for step in recipe.whole_steps():
        step.check_names(table)
        if not needs_records(step):
            step.decide(table)
    yield from batches  # with the roles that the steps have given

    splits = table.splits[1:]
    current = manifest.read_current(recipe.output)
    if recipe.publishes:
        output_state.check_settings(recipe, splits, current)  # now, and not after every image is read
    records = [holdings.of_output(recipe, history, current, table)]
    records += [holdings.of_other(recipe, other) for step in recipe.whole_steps() for other in step.compares_with]
    placed = []
    for batch, seen in itertools.chain(*records):
        if batch.holding and batch.holding.number is not None:
            placed.append(batch.names)
        yield from (batch, seen)

    is_wanted = table.names["role"] == Role.CANDIDATE
    if recipe.sees == Sight.NAMES:
        is_wanted &= _may_be_held(placed, table, batches)
    if is_wanted.any():
        keeps_signatures = recipe.sees == Sight.LIKENESS or bool(placed)
        yield from _scans(recipe, table, batches, np.flatnonzero(is_wanted), keeps_signatures)


def needs_records(step: WholeStep) -> bool:
    """Says whether the step must wait for the first pass and for what the dataset holds."""
    return step.sees > Sight.NAMES or bool(step.gives_splits)


def _may_be_held(held: Sequence[np.ndarray], table: SampleTable, batches: Sequence[Batch]) -> np.ndarray:
    """Says which samples may match a record by size. An item of a block always may, as its size is not yet known."""
    has_no_size = np.concatenate([np.zeros(0, bool), *(np.full(len(b.names), b.has_blocks) for b in batches)])
    return matching.needs_reading(held, table.names, has_no_size)


def _scans(
    recipe: Recipe, table: SampleTable, batches: Sequence[Batch], candidates: np.ndarray, keeps_signatures: bool
) -> Iterator[Scans | Unseen]:
    cache = Cache.of(recipe, table.splits[1:])
    if recipe.options.overwrite:
        cache.clear()
    states, firsts = np.unique(table.names["state"][candidates], return_index=True)
    is_unseen = np.zeros(len(table.names), bool)
    is_unseen[candidates[firsts]] = True
    for found in () if recipe.options.overwrite else cache.find(states):
        is_unseen[candidates[firsts[np.searchsorted(states, found.states)]]] = False
        yield found if keeps_signatures else found.without_signatures()
    if known := len(states) - int(is_unseen.sum()):
        logger.info("%s examined by an earlier run.", counted(known, "sample was", "samples were"))
    yield from (Unseen(task, cache, keeps_signatures) for task in _tasks(batches, is_unseen))


def examine(recipe: Recipe, unseen: Unseen, context: TaskContext, can_spill: bool) -> Scans:
    """With `can_spill`, the caller puts the result's `prepared` where the write can read it."""
    samples = [sample for batch, is_unseen in unseen.batches for sample in batch.samples(is_unseen)]
    states = np.concatenate([batch.names["state"][is_unseen] for batch, is_unseen in unseen.batches])
    held = io.BytesIO()
    with prepared.keeping(unseen.cache, held if can_spill else None) as keep:
        found = scanning.examine(recipe, samples, states, context, keep)
    unseen.cache.keep(_lasting(found, samples))
    found = found._replace(prepared=held.getvalue())
    return found if unseen.keeps_signatures else found.without_signatures()


def _lasting(found: Scans, samples: Sequence[Sample]) -> Scans:
    """Leaves out the links that were rejected, since a server may answer otherwise next time."""
    is_link = np.array([any(map(links.is_link, sample.files)) for sample in samples])
    return found.only(~is_link | (found.scans["digest"] != 0)) if is_link.any() else found


def _tasks(batches: Sequence[Batch], is_unseen: np.ndarray) -> Iterator[list[tuple[Batch, np.ndarray]]]:
    """Puts small batches together."""
    task: list[tuple[Batch, np.ndarray]] = []
    load = 0.0
    for batch, rows in spans(batches):
        if len(sizes := batch.names["size"][is_unseen[rows]]):
            task.append((batch, is_unseen[rows]))
            load += max(len(sizes) / TASK_SAMPLES, sizes.sum() / TASK_BYTES, len(batch.names) / MOST_SAMPLES)
        if load >= 1:
            yield task
            task, load = [], 0
    if task:
        yield task
