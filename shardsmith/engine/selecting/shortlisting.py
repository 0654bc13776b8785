"""Prepares the first pass on one worker, by finding which samples are still wanted and which of them must be read."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.common.text import counted
from shardsmith.core.parts import Sight
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import Role
from shardsmith.core.samples import Sample
from shardsmith.dataset import manifest
from shardsmith.engine import survey
from shardsmith.engine.selecting import holdings, looks, rosters
from shardsmith.engine.selecting.batches import Batch, make_batch
from shardsmith.engine.selecting.cache import Cache
from shardsmith.engine.selecting.looks import Looks
from shardsmith.engine.tasks import TaskContext

logger = logging.getLogger(__name__)

_TASK_SAMPLES = 1000
_TASK_BYTES = 64 << 20


class Unseen(NamedTuple):
    """Describes one task of the first pass."""

    batch: Batch
    cache: Cache


def shortlist(recipe: Recipe, listed: Iterable[Batch]) -> Iterator[Batch | Looks | Unseen]:
    """Yields a Batch for all that the roster is to have, and for each row its Looks, or the task that gives them."""
    batches = list(listed)
    roster = rosters.of_names(recipe, batches)
    for step in recipe.whole_steps(Sight.NAMES):
        step.decide(roster)
    for batch, rows in rosters.spans(batches):
        batch.names["role"] = roster.names["role"][rows]
    yield from batches

    splits = roster.splits[1:]
    current = manifest.read_current(recipe.output)
    for split in splits if recipe.publishes else ():
        survey.check_settings(recipe, split, current)  # now, and not after every image is read
    records = [holdings.of_output(recipe, current, splits, np.sort(roster.names["place"]))]
    records += [holdings.of_other(recipe, other) for step in recipe.whole_steps() for other in step.compares_with]
    for batch_and_looks in itertools.chain(*records):
        yield from batch_and_looks

    cache = Cache.of(recipe, splits)
    if recipe.options.overwrite:
        cache.clear()
    candidates = roster.rows(Role.CANDIDATE)
    states, firsts = np.unique(roster.names["state"][candidates], return_index=True)
    is_unseen = np.zeros(len(roster.names), bool)
    is_unseen[candidates[firsts]] = True
    for found in () if recipe.options.overwrite else cache.find(states):
        is_unseen[candidates[firsts[np.searchsorted(states, found.states)]]] = False
        yield found
    if known := len(states) - int(is_unseen.sum()):
        logger.info("%s examined by an earlier run.", counted(known, "sample was", "samples were"))
    yield from (Unseen(make_batch(samples), cache) for samples in _tasks(_chosen(batches, is_unseen)))


def examine(recipe: Recipe, unseen: Unseen, context: TaskContext) -> Looks:
    found = looks.examine(recipe, unseen.batch, context)
    unseen.cache.keep(found)
    return found


def _chosen(batches: Sequence[Batch], is_chosen: np.ndarray) -> Iterator[Sample]:
    for batch, rows in rosters.spans(batches):
        if is_chosen[rows].any():
            yield from itertools.compress(batch.samples(), is_chosen[rows])


def _tasks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Cuts samples into tasks, but never within a stretch, which can only be read from its start."""
    task: list[Sample] = []
    size, last_stretch = 0, None
    for sample in samples:
        stretch = sample.files[0].stretch if sample.files else None
        if (len(task) >= _TASK_SAMPLES or size >= _TASK_BYTES) and (stretch is None or stretch != last_stretch):
            yield task
            task, size = [], 0
        task.append(sample)
        size, last_stretch = size + sum(file.size for file in sample.files), stretch
    if task:
        yield task
