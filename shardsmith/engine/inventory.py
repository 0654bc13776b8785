"""Lists the input and makes the run's RunPlan. Each function is the work of one step of the pipeline.

NumPy is imported only if the samples must wait for a table.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from shardsmith.common import alerts
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Reconciled, RunPlan
from shardsmith.core.statistics import ListingStats
from shardsmith.engine import listing
from shardsmith.engine.history import History
from shardsmith.engine.listing import Listing
from shardsmith.engine.run_planning import make_run_plan
from shardsmith.engine.tasks import TaskContext
from shardsmith.samples import Listed


class _Warned(NamedTuple):
    """Carries the warnings from `Source.pieces` to the summary, as a piece of the input."""

    warnings: list[str]


def find_pieces(find: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    warnings: list[str] = []
    yield from alerts.gathered(find, warnings)
    if warnings:
        yield _Warned(warnings)


def list_piece(recipe: Recipe, history: History, piece: Any) -> Listing:
    if isinstance(piece, _Warned):
        return Listing({}, [], _stats_of(piece.warnings))
    lister = history.applied_to(recipe)
    if history.edits:
        from shardsmith.engine.edited import RepeatEdits

        lister = replace(lister, steps=[RepeatEdits(history.edits, recipe), *lister.steps])
    with alerts.gathering() as warnings:
        listed = take_in(recipe, history, lister.list_piece(piece))
    listed.stats.warnings.update(warnings)
    return listed


def take_in(recipe: Recipe, history: History, listed: Iterable[Listed]) -> Listing:
    if not history.needs_table(history.applied_to(recipe)):
        return listing.make_listing(recipe, listed)
    from shardsmith.engine.selecting import batches

    return batches.set_apart(recipe, listed)


def shortlist(recipe: Recipe, history: History, batches: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yields each item of `shortlisting.shortlist`, and the warnings as ListingStats, with the name of its type."""
    if not history.needs_table(recipe := history.applied_to(recipe)):
        return
    from shardsmith.engine.selecting import shortlisting

    warnings: list[str] = []
    for item in alerts.gathered(lambda: shortlisting.shortlist(recipe, history, batches), warnings):
        yield type(item).__name__, item
    yield ListingStats.__name__, _stats_of(warnings)


def examine(recipe: Recipe, unseen: Any, context: TaskContext, can_spill: bool = False) -> Any:
    from shardsmith.engine.selecting import shortlisting

    return shortlisting.examine(recipe, unseen, context, can_spill)


def settle(
    recipe: Recipe,
    history: History,
    piece_stats: Iterable[ListingStats],
    batches: Iterable[Any] = (),
    scans: Iterable[Any] = (),
    groups: Any = None,
    upstream: Iterable[RunPlan] = (),
) -> tuple[RunPlan, Listing]:
    """Gives the RunPlan, and the Listing of the samples that have waited.

    `upstream` are the RunPlans of the listings that a user's own steps started from.
    """
    recipe, stats = history.applied_to(recipe), listing.merge(piece_stats)
    late, reconciled, prepared = Listing({}, [], ListingStats()), Reconciled(), None
    with alerts.gathering() as warnings:
        if history.needs_table(recipe):
            from shardsmith.engine.selecting import deciding

            late, reconciled, prepared = deciding.decide(recipe, history, stats, batches, scans, groups)
            stats.absorb(late.stats)
        if earlier := [run_plan.stats for run_plan in upstream]:
            stats = listing.with_upstream(stats, listing.merge(earlier))
        run_plan = make_run_plan(recipe, stats, history, reconciled)
    run_plan.stats.warnings.update(warnings)
    return replace(run_plan, prepared=prepared), late


def _stats_of(warnings: Iterable[str]) -> ListingStats:
    stats = ListingStats()
    stats.warnings.update(warnings)
    return stats
