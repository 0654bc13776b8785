"""Finds the dataset's records among the listed samples, and says what becomes of each shard that stays.

docs/updates.md gives the rules.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Place, Review
from shardsmith.core.splitting import is_training
from shardsmith.core.table import NO_SPLIT, NOBODY, Role, SampleTable
from shardsmith.dataset import matching
from shardsmith.dataset.matching import IDENTITY, token
from shardsmith.engine import origins
from shardsmith.engine.listing import Lister
from shardsmith.engine.selecting.batches import Batch, Holding, spans
from shardsmith.samples import Sample

_POSITION_BYTES = 8
_PAIRS_AT_ONCE = 10_000


class Placing:
    """Matches the listed samples with the output's records, and then puts each into its old shard or among the new."""

    def __init__(self, recipe: Recipe, table: SampleTable, batches: Sequence[Batch]) -> None:
        self._recipe, self._table = recipe, table
        self._shards = [
            (batch.holding, rows) for batch, rows in spans(batches) if batch.holding and batch.holding.origin
        ]
        self._shard_of = np.full(len(table.names), NOBODY, np.int32)  # of a record, in `_shards`
        self._record_of = self._shard_of.copy()  # of a sample
        for number, (_, rows) in enumerate(self._shards):
            self._shard_of[rows] = number
        self._is_same_picture = np.zeros(len(table.names), bool)  # of a sample, as its record
        self._is_untouched = self._is_same_picture.copy()
        self._is_listed = np.zeros(len(table.names), bool)  # of a record
        self._has_record = table.names["file"] != 0
        self._own = origins.of_run(recipe)
        self._splits = table.names["split"].copy()  # as the input gives them
        self._made = {split for step in recipe.whole_steps() for split in step.gives_splits} - table.listed_splits
        self.moved_inputs: frozenset[str] = frozenset()
        self.reviews: dict[Place, Review] = {}  # a shard without one follows the input
        if self._shards:
            self._match()
            self._join()

    def unlisted(self, batches: Sequence[Batch]) -> Iterator[Sample]:
        """Yields the records that stay although no listed sample matches them, as those of another input do."""
        is_wanted = self._table.can_go & ~self._is_listed & self._has_record
        for batch, rows in spans(batches):
            if batch.holding:
                yield from batch.samples(is_wanted[rows])

    def exclude(self, paths: Collection[str]) -> None:
        """Marks for removal the records whose files a step has excluded."""
        is_named = np.isin(self._table.names["path"], np.array(list(map(token, paths)), np.uint64))
        rows = np.flatnonzero(is_named & self._table.can_go & (self._shard_of != NOBODY) & self._has_record)
        self._table.leave_out(rows)

    def sort_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Says which samples are simply new, and which simply stay in their shards. Any other goes to `place`."""
        roles, splits = self._table.names["role"], self._table.names["split"]
        # The last entry is for NOBODY.
        keeps = np.array([*(each.number is not None for each, _ in self._shards), False])
        is_reviewed = np.array([*((each.split, each.number) in self.reviews for each, _ in self._shards), False])
        shards = np.where(self._record_of == NOBODY, NOBODY, self._shard_of[self._record_of])
        is_in_place = (self._splits == NO_SPLIT) | (self._splits == splits)
        is_in_place |= np.array([split in self._made for split in self._table.splits])[splits]
        is_held = is_reviewed[shards] & (roles == Role.HELD) & (splits == splits[self._record_of])
        return ~keeps[shards] & (roles != Role.LEFT_OUT), is_held & is_in_place & self._is_untouched

    def place(self, row: int, sample: Sample, lister: Lister) -> None:
        """Lists a kept sample that has a record in a shard that stays: there, or as a new one."""
        holding, position = self._shard(record := self._record_of[row])
        place = holding.split, holding.number or 0
        if (review := self.reviews.get(place)) is None:
            if sample.split != holding.split:
                return lister.add(sample)
            return lister.add_held(sample, place, self._recipe.sharding.place(sample)[1])
        if self._table.names["role"][row] != Role.HELD:
            review.removed[position] = f"it is now in {sample.split}"
            return lister.add(sample)
        if self._is_misplaced(row, holding):
            review.misplaced.append(position)
        if self._is_untouched[row] or self._is_unchanged(row, record, sample):
            return lister.add_held(sample, place, None)
        review.corrected.append(position)
        return lister.add_held(sample, place, position.to_bytes(_POSITION_BYTES))

    def finish(self) -> None:
        """Marks as vanished or removed the records that no kept sample matches."""
        roles = self._table.names["role"]
        is_left_out = roles == Role.LEFT_OUT
        is_left_out[self._record_of[is_left_out & (self._record_of != NOBODY)]] = True
        for holding, rows, review in self._reviewed():
            has_record, is_missing = self._has_record[rows], ~self._is_listed[rows] & ~is_left_out[rows]
            review.removed.update(
                dict.fromkeys(np.flatnonzero(is_left_out[rows] & has_record).tolist(), "it is excluded")
            )
            review.vanished.extend(np.flatnonzero(is_missing & has_record).tolist())
            if self._is_own(holding):
                review.withdrawn.extend(np.flatnonzero(is_missing & ~has_record).tolist())
            review.corrected.sort()

    def splits_to_write(self) -> set[str]:
        """Gives the splits whose shards change, whether or not the run lists a sample of them."""
        rewritten = {split for (split, _), review in self.reviews.items() if review.rewrites}
        places = {(each.split, each.number) for each, _ in self._shards if each.number is not None}
        followed = {split for split, _ in places - self.reviews.keys()}
        return rewritten | (followed & {split for split, _ in self.reviews})

    def covered_inputs(self) -> set[str]:
        """Gives the inputs that this run accounts for: its own, and those all of whose records it lists."""
        missing = {each.origin for each, rows in self._shards if not self._is_all_listed(rows)}
        covered = self._own | self.moved_inputs | {each.origin for each, _ in self._shards} - missing
        return set(map(origins.input_of, covered))

    def _match(self) -> None:
        samples, records = self._table.rows(Role.CANDIDATE), np.flatnonzero(self._shard_of != NOBODY)
        old = self._identities(records)
        old["input"] = np.array([token(each.origin) for each, _ in self._shards], np.uint64)[self._shard_of[records]]
        # Such a row is an earlier release's, and has only the digest of what a --map function gave.
        is_mapped = (old["stamp"] == 0) & (old["digest"] == old["stored"]) & (not self._recipe.sharding.why_no_append)
        old["digest"][is_mapped] = old["stored"][is_mapped] = 0
        new = self._identities(samples)
        gone = origins.gone((each.origin for each, _ in self._shards), self._recipe)
        partners, self.moved_inputs = matching.match(old, new, self._own, gone)
        is_found = partners != NOBODY
        self._record_of[samples[is_found]] = records[partners[is_found]]
        self._is_listed[records[partners[is_found]]] = True
        is_unknown = is_mapped & self._is_own_record(records)
        for found in np.split(np.flatnonzero(is_found), range(_PAIRS_AT_ONCE, len(samples), _PAIRS_AT_ONCE)):
            before, now = old[partners[found]], new[found]
            self._is_untouched[samples[found]] = is_untouched = _untouched(before, now)
            has_same_size = is_unknown[partners[found]] & (before["size"] == now["size"])
            self._is_same_picture[samples[found]] = is_untouched | _same_picture(before, now) | has_same_size

    def _identities(self, rows: np.ndarray) -> np.ndarray:
        table, found = self._table, np.zeros(len(rows), IDENTITY)
        for name in matching.NAMES.names or ():
            found[name] = table.names[name][rows]
        for name, column in (("labels", "annotated"), ("digest", "digest"), ("stored", "stored")):
            found[name] = table.scans[column][rows]
        found["picture"] = table.copies[rows] * (table.scans["pixels"][rows] != 0)
        # A sample that waits for its split may be in any that the run makes.
        sides = ["" if self._made and (is_training(each) or each in self._made) else each for each in table.splits]
        found["split"] = np.array(list(map(token, sides)), np.uint64)[table.names["split"][rows]]
        return found

    def _join(self) -> None:
        """Merges each matched record's row into its sample's, so that the two do not count as copies."""
        table, names = self._table, self._table.names
        is_reviewed = np.zeros(len(names), bool)
        for holding, rows in self._shards:
            if self._follows(holding, rows):
                names["role"][rows] = Role.ASIDE
            elif holding.number is not None:
                is_reviewed[rows] = table.can_go[rows] = True
                self.reviews[holding.split, holding.number] = Review([], [], [], [], {})
        samples = np.flatnonzero(self._record_of != NOBODY)
        records, is_same = self._record_of[samples], self._is_same_picture[samples]
        follows = names["role"][records] == Role.ASIDE
        table.was_in[samples[follows & is_same]] = names["split"][records[follows & is_same]]
        table.namesake_in[samples[follows]] = names["split"][records[follows]]

        stays = is_reviewed[records] & is_same
        is_retried = is_reviewed[records] & ~self._has_record[records] & ~is_same
        for record in records[is_retried].tolist():
            holding, position = self._shard(record)
            self.reviews[holding.split, holding.number or 0].withdrawn.append(position)
        self._is_listed[records[~follows & ~stays & ~is_retried]] = False
        self._record_of[samples[~follows & ~stays]] = NOBODY

        samples, records = samples[stays], records[stays]
        is_copy = ~self._is_own_record(records) & (names["name"][samples] != names["name"][records])
        table.leave_out(samples[is_copy], records[is_copy])  # it is not stored again
        self._record_of[samples[is_copy]], self._is_listed[records[is_copy]] = NOBODY, False

        samples, records = samples[~is_copy], records[~is_copy]
        names["role"][records] = Role.ASIDE
        is_stated = np.array([bool(each) and not is_training(each) and each not in self._made for each in table.splits])
        moves = is_stated[names["split"][samples]] & (names["split"][samples] != names["split"][records])
        samples, records = samples[~moves], records[~moves]
        names["role"][samples], names["split"][samples] = Role.HELD, names["split"][records]
        table.can_go[samples] = True

    def _follows(self, holding: Holding, rows: slice) -> bool:
        """Says whether a shard loses the records that this run no longer lists."""
        is_all_listed = holding.number is not None and holding.is_known and self._is_all_listed(rows)
        return holding.is_replaced or (holding.may_follow and (self._is_own(holding) or is_all_listed))

    def _is_all_listed(self, rows: slice) -> bool:
        return bool((self._is_listed[rows] | ~self._has_record[rows]).all())

    def _is_own(self, holding: Holding) -> bool:
        return holding.origin in self._own or holding.origin in self.moved_inputs

    def _is_own_record(self, records: np.ndarray) -> np.ndarray:
        return np.array([self._is_own(holding) for holding, _ in self._shards])[self._shard_of[records]]

    def _shard(self, record: int) -> tuple[Holding, int]:
        holding, rows = self._shards[self._shard_of[record]]
        return holding, int(record - rows.start)

    def _reviewed(self) -> Iterator[tuple[Holding, slice, Review]]:
        for holding, rows in self._shards:
            if holding.number is not None and (review := self.reviews.get((holding.split, holding.number))) is not None:
                yield holding, rows, review

    def _is_misplaced(self, row: int, holding: Holding) -> bool:
        split = self._splits[row]
        return split != NO_SPLIT and self._table.splits[split] != holding.split and holding.split not in self._made

    def _is_unchanged(self, row: int, record: int, sample: Sample) -> bool:
        new, old = self._table.names[row], self._table.names[record]
        scans = self._table.scans
        digests = scans["digest"][row], scans["stored"][row]
        is_same_file = len(sample.files) == 1 and scans["digest"][record] in digests
        return bool(is_same_file and new["stamp"] == old["stamp"] and new["name"] == old["name"])


def _untouched(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return _agree(old, new, "touch") & (_agree(old, new, "path") | (old["file"] == 0))


def _same_picture(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Says of each matched pair whether both show the same picture, and do not merely share a name."""
    shows_nothing = (old["picture"] == 0) | (new["picture"] == 0)
    return _agree(old, new, "digest") | _agree(old, new, "picture") | (shows_nothing & _agree(old, new, "file"))


def _agree(old: np.ndarray, new: np.ndarray, column: str) -> np.ndarray:
    return (old[column] == new[column]) & (old[column] != 0)
