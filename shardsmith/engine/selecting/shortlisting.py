"""Prepares the first pass on one worker, by finding which samples are still wanted and which of them must be read."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.common.text import counted
from shardsmith.core.parts import Sight, WholeStep
from shardsmith.core.recipe import Recipe
from shardsmith.core.table import NAME, Role, SampleTable
from shardsmith.dataset import manifest, matching
from shardsmith.engine import output_state
from shardsmith.engine.history import History
from shardsmith.engine.selecting import holdings, identities, scanning, tabulating
from shardsmith.engine.selecting.batches import Batch, of_samples, spans
from shardsmith.engine.selecting.cache import Cache
from shardsmith.engine.selecting.scanning import Scans
from shardsmith.engine.tasks import TaskContext
from shardsmith.samples import Sample
from shardsmith.storage import links

logger = logging.getLogger(__name__)

_TASK_SAMPLES = 1000
_TASK_BYTES = 64 << 20


class Unseen(NamedTuple):
    """Holds a batch of samples that the first pass has yet to read."""

    batch: Batch
    cache: Cache
    keeps_signatures: bool


def shortlist(recipe: Recipe, history: History, listed: Iterable[Batch]) -> Iterator[Batch | Scans | Unseen]:
    """Yields a Batch for all that the table is to have, and Scans, or the task that gives them, where it needs any."""
    batches = list(listed)
    table = tabulating.of_names(recipe, batches)
    for step in recipe.whole_steps():
        step.check_names(table)
        if not needs_records(step):
            step.decide(table)
    for batch, rows in spans(batches):
        batch.names["role"] = table.names["role"][rows]
    yield from batches

    splits = table.splits[1:]
    current = manifest.read_current(recipe.output)
    if recipe.publishes:
        output_state.check_settings(recipe, splits, current)  # now, and not after every image is read
    records = [holdings.of_output(recipe, history, current, table)]
    records += [holdings.of_other(recipe, other) for step in recipe.whole_steps() for other in step.compares_with]
    placed = [np.zeros(0, NAME)]
    for batch, seen in itertools.chain(*records):
        if batch.holding and batch.holding.number is not None:
            placed.append(batch.names)
        yield from (batch, seen)

    is_wanted = table.names["role"] == Role.CANDIDATE
    if recipe.sees == Sight.NAMES:
        is_wanted &= _may_be_held(np.concatenate(placed), table, batches)
    if is_wanted.any():
        keeps_signatures = recipe.sees == Sight.LIKENESS or len(placed) > 1
        yield from _scans(recipe, table, batches, np.flatnonzero(is_wanted), keeps_signatures)


def needs_records(step: WholeStep) -> bool:
    """Says whether the step must wait for the first pass and for what the dataset holds."""
    return step.sees > Sight.NAMES or bool(step.gives_splits)


def _may_be_held(held: np.ndarray, table: SampleTable, batches: Sequence[Batch]) -> np.ndarray:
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
    yield from (Unseen(of_samples(samples), cache, keeps_signatures) for samples in _tasks(_chosen(batches, is_unseen)))


def examine(recipe: Recipe, unseen: Unseen, context: TaskContext) -> Scans:
    found, checked = scanning.examine(recipe, unseen.batch, context)
    identities.keep(unseen.cache, checked)
    unseen.cache.keep(_lasting(found, unseen.batch))
    return found if unseen.keeps_signatures else found.without_signatures()


def _lasting(found: Scans, batch: Batch) -> Scans:
    """Leaves out the links that were rejected, since a server may answer otherwise next time."""
    if not batch.has_blocks:
        return found
    is_link = np.array([any(map(links.is_link, sample.files)) for sample in batch.samples()])
    return found.only(~is_link | (found.scans["digest"] != 0))


def _chosen(batches: Sequence[Batch], is_chosen: np.ndarray) -> Iterator[Sample]:
    for batch, rows in spans(batches):
        if is_chosen[rows].any():
            yield from itertools.compress(batch.samples(), is_chosen[rows])


def _tasks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Cuts samples into tasks, but never within a block, which can only be read from its start."""
    task: list[Sample] = []
    size, last_block = 0, None
    for sample in samples:
        block = sample.files[0].block if sample.files else None
        if (len(task) >= _TASK_SAMPLES or size >= _TASK_BYTES) and (block is None or block != last_block):
            yield task
            task, size = [], 0
        task.append(sample)
        size, last_block = size + sum(file.size for file in sample.files), block
    if task:
        yield task
