"""Carries out the steps that must see the whole listing. A recipe without any has none of this in its graph."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardsmith.copies.batches import Signed
from shardsmith.core.parts import Sight
from shardsmith.core.recipe import Recipe
from shardsmith.engine.history import History
from shardsmith.engine.selecting import deciding, rosters, shortlisting
from shardsmith.engine.selecting.looks import Looks
from transforms.copies import GroupCopies
from transforms.local import RunTasks


def select(recipe: Recipe, history: beam.PCollection, listed: beam.PCollection, run_id: str) -> beam.PCollection:
    """Takes what `batches.set_apart` gives for each piece, and gives Listings."""
    batches, held = listed | "Samples" >> beam.FlatMap(lambda piece: piece[1]), beam.pvalue.AsSingleton(history)
    if recipe.whole_steps(Sight.IMAGES, Sight.LIKENESS):
        decide = beam.FlatMap(_by_images, recipe, held, *_first_pass(recipe, batches, run_id))
    else:
        decide = beam.FlatMap(_by_names, recipe, held, beam.pvalue.AsIter(batches))
    # Not from `history`: the in-process runner stalls at a Flatten whose source a later stage reads too.
    decided = listed.pipeline | "DecideOnce" >> beam.Impulse() | "Decide" >> decide
    return (listed | "Settled" >> beam.Map(lambda piece: piece[0]), decided) | "AllListings" >> beam.Flatten()


def _first_pass(recipe: Recipe, batches: beam.PCollection, run_id: str) -> list[Any]:
    """Gives the side inputs of `_by_images`."""
    shortlist = beam.FlatMap(_shortlist, recipe, beam.pvalue.AsIter(batches)).with_outputs("Batch", "Looks", "Unseen")
    shortlisted = batches.pipeline | "ShortlistOnce" >> beam.Impulse() | "Shortlist" >> shortlist
    look_at = functools.partial(shortlisting.examine, recipe)
    examine = RunTasks(look_at, run_id, lambda task: len(task.batch.names), doing="Examining")
    examined = shortlisted.Unseen | "SpreadUnseen" >> beam.Reshuffle() | "Examine" >> beam.ParDo(examine)
    looks = (shortlisted.Looks, examined) | "AllLooks" >> beam.Flatten()
    sides = [beam.pvalue.AsIter(shortlisted.Batch), beam.pvalue.AsIter(looks | beam.Map(Looks.without_signatures))]
    if recipe.whole_steps(Sight.LIKENESS):
        sides.append(beam.pvalue.AsSingleton(looks | "Signatures" >> beam.FlatMap(_signed) | GroupCopies()))
    return sides


def _shortlist(_: bytes, recipe: Recipe, batches: Iterable[Any]) -> Iterator[Any]:
    return (beam.pvalue.TaggedOutput(type(item).__name__, item) for item in shortlisting.shortlist(recipe, batches))


def _signed(looks: Any) -> Iterator[Any]:
    if looks.signatures.size:
        yield Signed(looks.states, looks.looks["digest"].copy(), looks.signatures)


def _by_names(_: bytes, recipe: Recipe, history: History, listed: Iterable[Any]) -> Iterator[Any]:
    batches = list(listed)
    return deciding.decide(recipe, recipe.whole_steps(), rosters.of_names(recipe, batches), batches, history)


def _by_images(
    _: bytes, recipe: Recipe, history: History, listed: Iterable[Any], looks: Iterable[Any], groups: Any = None
) -> Iterator[Any]:
    batches = list(listed)
    roster = rosters.of_images(recipe, batches, looks, None if groups is None else groups.leaders_of)
    return deciding.decide(recipe, recipe.whole_steps(Sight.IMAGES, Sight.LIKENESS), roster, batches, history)
