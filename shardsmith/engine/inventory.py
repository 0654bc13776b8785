"""Lists the input and makes the run's Catalog. Each function is the work of one step of the pipeline.

NumPy is imported only if the samples must wait for a roster.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from shardsmith.common import alerts
from shardsmith.core.catalog import Catalog, Census, Reconciled
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Listed
from shardsmith.engine import listing
from shardsmith.engine.cataloguing import make_catalog
from shardsmith.engine.history import History
from shardsmith.engine.listing import Listing
from shardsmith.engine.tasks import TaskContext


class _Warned(NamedTuple):
    """Carries the warnings of dividing the input, as a piece of its own."""

    warnings: list[str]


def find_pieces(find: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    warnings: list[str] = []
    yield from alerts.gathered(find, warnings)
    if warnings:
        yield _Warned(warnings)


def list_piece(recipe: Recipe, history: History, piece: Any) -> Listing:
    if isinstance(piece, _Warned):
        return Listing({}, [], _census_of(piece.warnings))
    with alerts.gathering() as warnings:
        listed = take_in(recipe, history, history.applied_to(recipe).list_piece(piece))
    listed.census.warnings.update(warnings)
    return listed


def take_in(recipe: Recipe, history: History, listed: Iterable[Listed]) -> Listing:
    if not history.needs_roster(history.applied_to(recipe)):
        return listing.make_listing(recipe, listed)
    from shardsmith.engine.selecting import batches

    return batches.set_apart(recipe, listed)


def shortlist(recipe: Recipe, history: History, batches: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yields each Batch, Looks and Unseen of `shortlisting.shortlist`, and a Census, with the name of its type."""
    if not history.needs_roster(recipe := history.applied_to(recipe)):
        return
    from shardsmith.engine.selecting import shortlisting

    warnings: list[str] = []
    for item in alerts.gathered(lambda: shortlisting.shortlist(recipe, history, batches), warnings):
        yield type(item).__name__, item
    yield Census.__name__, _census_of(warnings)


def examine(recipe: Recipe, unseen: Any, context: TaskContext) -> Any:
    from shardsmith.engine.selecting import shortlisting

    return shortlisting.examine(recipe, unseen, context)


def settle(
    recipe: Recipe,
    history: History,
    censuses: Iterable[Census],
    batches: Iterable[Any] = (),
    looks: Iterable[Any] = (),
    groups: Any = None,
    upstream: Iterable[Catalog] = (),
) -> tuple[Catalog, Listing]:
    """Gives the Catalog, and the Listing of the samples that have waited.

    `upstream` are the Catalogs of the listings that a user's own steps started from.
    """
    recipe, census = history.applied_to(recipe), listing.merge(censuses)
    late, reconciled = Listing({}, [], Census()), Reconciled()
    with alerts.gathering() as warnings:
        if history.needs_roster(recipe):
            from shardsmith.engine.selecting import deciding

            late, reconciled = deciding.decide(recipe, history, census, list(batches), looks, groups)
            census.absorb(late.census)
        if earlier := [catalog.census for catalog in upstream]:
            census = listing.with_upstream(census, listing.merge(earlier))
        catalog = make_catalog(recipe, census, history, reconciled)
    catalog.census.warnings.update(warnings)
    return catalog, late


def _census_of(warnings: Iterable[str]) -> Census:
    census = Census()
    census.warnings.update(warnings)
    return census
