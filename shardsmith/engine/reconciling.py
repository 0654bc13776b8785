"""Settles, on one worker, what the listing could not: which samples are new, and which old shards stay.

docs/appending.md gives the rules.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shardsmith.core.catalog import Reconciled, Review
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Sample
from shardsmith.engine import leftovers, packing
from shardsmith.engine.history import HeldShard, History, stamp
from shardsmith.engine.listing import Lister, Listing
from shardsmith.engine.recognising import Recogniser


def reconcile(recipe: Recipe, history: History, unsettled: Iterable[tuple[bytes, bytes]]) -> tuple[Listing, Reconciled]:
    """Takes each Listing's claims and doubts, and lists the doubtful samples in their turn."""
    claimed, runs = bytearray(len(history.stamps)), []
    for claims, doubts in unsettled:
        runs.append(doubts)
        for claim in array("I", claims):
            claimed[claim] = True
    # The classes have no ids yet. Any will do for `by_content`, as it compares only the images.
    samples = packing.by_name(runs, defaultdict(int))

    recogniser = Recogniser(recipe, history, claimed, samples)
    recogniser.by_path(same_size=True)
    recogniser.by_size_and_time()
    recogniser.by_content()
    recogniser.by_path(same_size=False)  # only now, as renumbering gives one image's path to another
    moved = {input for input, share in _found_shares(history, claimed).items() if share > 0.5} & history.gone_inputs
    own_inputs = {recipe.input, *moved}
    recogniser.by_key(own_inputs)

    reviews = {
        shard.place: _review(history, shard, claimed, shard.input in own_inputs)
        for shard in history.shards
        if recipe.options.append or not (shard.input in own_inputs or _is_all_listed(history, shard, claimed))
    }
    lister = Lister(recipe)
    for position, sample in enumerate(samples):
        sample = sample._replace(labels=()) if sample.classes else sample
        number = recogniser.found.get(position)
        if number is not None and _stays(history, number, sample, reviews.get(history.shard_of(number).place)):
            lister.add_held(sample, history.shard_of(number).place)
        else:
            lister.add_new(sample)

    covered = own_inputs | {input for input, share in _found_shares(history, claimed).items() if share == 1}
    carried = leftovers.of_other_inputs(recipe.output, history.parts, covered, {sample.location for sample in samples})
    return lister.finish(), Reconciled(reviews, frozenset(moved), carried)


def _found_shares(history: History, claimed: Sequence[int]) -> Mapping[str, float]:
    """Gives, for each earlier input, the share of its records whose samples are listed now."""
    written, found = Counter[str](), Counter[str]()
    for shard in history.shards:
        numbers = [number for number in shard.numbers if history.is_written[number]]
        written[shard.input] += len(numbers)
        found[shard.input] += sum(claimed[number] for number in numbers)
    return {input: found[input] / count for input, count in written.items() if count}


def _is_all_listed(history: History, shard: HeldShard, claimed: Sequence[int]) -> bool:
    return shard.is_known and all(claimed[number] or not history.is_written[number] for number in shard.numbers)


def _review(history: History, shard: HeldShard, claimed: Sequence[int], is_own: bool) -> Review:
    missing = [(position, number) for position, number in enumerate(shard.numbers) if not claimed[number]]
    vanished = [position for position, number in missing if history.is_written[number]]
    return Review(vanished, {}, [position for position, number in missing if is_own and not history.is_written[number]])


def _stays(history: History, number: int, sample: Sample, review: Review | None) -> bool:
    """Says whether a recognised sample remains its old shard's, and notes in that shard's review how it differs."""
    shard = history.shard_of(number)
    split, position = shard.place[0], number - shard.numbers.start
    if review is None or history.is_unchanged(number, sample, stamp(sample)):
        return sample.split == split
    if not history.is_written[number]:
        review.withdrawn.append(position)
        return False
    if sample.split != split:
        review.changed[position] = f"it is now in {sample.split}; it stays in {split}"
    else:
        review.changed[position] = "its place, size, time or labels differ; its record stays as it was"
    return True
