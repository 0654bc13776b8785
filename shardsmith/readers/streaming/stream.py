"""Gives an iterable that divides itself among ranks and loader workers, and resumes in mid-epoch."""

import dataclasses
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardsmith.errors import UsageError
from shardsmith.readers.shares import find_shards
from shardsmith.readers.streaming import frameworks, order, windows
from shardsmith.readers.streaming.feeds import Feed, FeedReader
from shardsmith.readers.streaming.frameworks import ALONE, Caller, Seat
from shardsmith.readers.streaming.plan import Plan
from shardsmith.readers.streaming.progress import Board, Chooser, Position, Stage

_FOLLOW = "Write `for batch in stream.follow(loader)`, which counts the batches"
_OR_STATEFUL = ", or use torchdata's StatefulDataLoader."


class Sharing(NamedTuple):
    equal_lengths: bool
    batch_size: int
    rank: Seat | None  # if the user gave it


class Stream:
    """Yields this rank's samples of one epoch, as NumPy values. In a loader's worker it yields a share.

    Attributes:
      classes: each class's id, by name.
      version: the number of the dataset's version that it reads; of a mix, the first stream's.
    """

    def __init__(self, feeds: Sequence[Feed], plan: Plan, sharing: Sharing, classes: dict[str, int]) -> None:
        self.classes, self.version = classes, feeds[0].version
        self.feeds, self.plan, self.sharing = feeds, plan, sharing
        self._board, self._process = Board(), os.getpid()
        self._parent: Caller | None = None  # as it was where this stream was pickled
        self._progress = Position(0, [self._fresh(caller := self._caller())])
        self._resumes = False  # whether the next pass begins at `_progress`
        frameworks.declare_iterable(Stream)
        number, total = self._rank(caller)
        for feed in feeds:
            own = [shard for shard in feed.part.shards if len(plan.folders) != total or shard.worker == number]
            find_shards(feed.folder, own, feed.version)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask, and not the stack that started it.
        return vars(self) | {"_parent": self._caller()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _process=os.getpid())
        frameworks.declare_iterable(Stream)  # this process may be a spawned rank, which never called `stream`

    def __len__(self) -> int:
        caller = self._caller()
        return self.plan.length(self._fresh(caller), self._rank(caller).number)

    def __iter__(self) -> Iterator[Any]:
        worker, caller = frameworks.worker(), self._caller()
        number, total = worker or ALONE
        if progress := self._board.start:
            self._progress = progress if worker else self._progress  # or `follow` is counting in it
        elif worker and self._board.awaits_resuming:
            raise UsageError(f"A loader's workers cannot resume by themselves. {_FOLLOW}{_OR_STATEFUL}")
        else:
            progress = self._begin_pass(caller, total)
            if worker or caller.is_prepared:
                self._board.mark_uncounted()
        # A loader asks its first worker first, so that one takes the share whose turn it is.
        return self._read(progress, self._rank(caller).number, (number + progress.stage.turn) % total)

    @property
    def epoch(self) -> int:
        """Gives the number of the epoch that was last chosen, loaded or begun."""
        if self._resumes:
            return self._progress.epoch
        chosen = self._board.chosen
        return max(self._progress.epoch, self._board.next_epoch - 1) if chosen is None else chosen

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of all the passes to come. A state that was loaded for this same epoch still holds."""
        caller = self._caller()
        chooser = Chooser.ACCELERATE if caller.is_prepared else Chooser.USER
        self._board.choose(chooser, operator.index(epoch))
        if chooser == Chooser.USER and not (self._resumes and epoch == self._progress.epoch):
            self._progress, self._resumes = Position(operator.index(epoch), [self._fresh(caller)]), False
            self._board.post()

    def follow(self, loader: Any) -> Iterator[Any]:
        """Yields the batches of a DataLoader over this stream, and counts them for `state_dict`.

        Workers and Accelerate read ahead, so only this loop can know what training has really been given.
        """
        dataset, size, batches, is_prepared = frameworks.batching_of(loader)
        if dataset is not self or not getattr(loader, "in_order", True) or getattr(loader, "skip_batches", False):
            raise UsageError("follow needs a DataLoader over this very stream, which gives all its batches in order.")
        if is_prepared:
            loader.set_epoch(loader.iteration)  # as it is about to
        elif not loader.num_workers:
            yield from loader
            return
        caller = self._caller()._replace(is_prepared=is_prepared, batch_size=size)
        progress = self._begin_pass(caller, loader.num_workers or 1)
        lengths = [order.length(share) for share in self.plan.shares(progress, self._rank(caller).number)]
        least = size if loader.drop_last else 1
        if all(length - done < least for length, done in zip(lengths, progress.stage.done, strict=True)):
            return  # Accelerate takes a pass without batches for an error
        self._board.post(progress)
        try:
            for batch in loader:
                counted = [progress.stage.add_batch(size, lengths, least) for _ in range(batches)]
                if not counted[0]:
                    raise UsageError("The loader gave more batches than this stream holds, so they cannot be counted.")
                yield batch
        finally:
            if progress is self._progress:  # otherwise the board has moved on already
                self._board.post()

    def state_dict(self) -> dict[str, Any]:
        """Says, in plain values, how far the epoch has come. Ranks in step have the same state, so one may save it."""
        is_worker, caller = bool(frameworks.worker()), self._caller()
        if caller.is_prepared and (caller.rank or ALONE).total > 1:
            raise UsageError(
                "With use_stateful_dataloader, Accelerate saves a stream's state after it has read ahead for the "
                f"other processes, so resuming would miss records. Turn that off. {_FOLLOW}, or use skip_first_batches."
            )
        if self._board.is_uncounted and not (is_worker or caller.is_prepared):
            raise UsageError(f"This stream does not know how far its loader has come. {_FOLLOW}{_OR_STATEFUL}")
        return dataclasses.replace(self._progress, is_one_workers=is_worker).to_json() | dict(self.plan.terms)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass give just what the saved one had left: in the same order, if it is divided as before."""
        for name in dict.fromkeys([*self.plan.terms, "weights", "mix"]):
            if state.get(name) != (value := self.plan.terms.get(name)):
                raise UsageError(
                    f"The state was saved with {name}={state.get(name)!r}, and this stream has {value!r}, so records "
                    "would be repeated or missed. Use the same, or call set_epoch to begin an epoch afresh."
                )
        self._progress, self._resumes = Position.from_json(state), True
        self._board.choose(Chooser.STATE, self._progress.epoch)
        if frameworks.worker():  # StatefulDataLoader gives each worker its own state
            self._progress.is_one_workers = True
            return
        self._resumes = self._progress.is_begun
        self._board.count_from(self._progress.epoch)
        self._board.post(awaits_resuming=self._resumes)
        if not self._resumes and self._board.chosen is not None:
            self._board.choose(Chooser.USER, self._progress.epoch)

    def _caller(self) -> Caller:
        if self._parent and frameworks.worker() and self._process == os.getpid():  # spawned, and not forked
            return self._parent
        found = frameworks.caller()
        return found._replace(rank=found.rank or (self._parent.rank if self._parent else None))

    def _rank(self, caller: Caller) -> Seat:
        if not caller.is_prepared:
            return self.sharing.rank or caller.rank or ALONE
        if self.sharing.rank not in (None, ALONE) and (caller.rank or ALONE).total > 1:
            raise UsageError(
                "Accelerate divides a prepared loader among its processes, and would divide this rank's share again. "
                "Leave out rank and world_size, or do not prepare the loader."
            )
        return self.sharing.rank or ALONE

    def _fresh(self, caller: Caller, workers: int = 0) -> Stage:
        batch_size = caller.batch_size if self.sharing.batch_size == 1 else self.sharing.batch_size
        return Stage(self._rank(caller).total, self.sharing.equal_lengths, batch_size, [0] * workers)

    def _begin_pass(self, caller: Caller, workers: int) -> Position:
        fresh, saved = self._fresh(caller, workers), self._progress
        is_counted = self._board.chosen is None
        if not self._resumes:
            self._progress = Position(self._board.begin_pass(least=caller.epoch), [fresh], is_counted=is_counted)
        elif caller.has_ended_epoch:  # Lightning would take the empty rest of that epoch for the whole of the next
            if not frameworks.worker() and sum(saved.stage.done) % caller.batch_size:
                raise UsageError(
                    "Without workers, a StatefulDataLoader that ended on a short batch would give Lightning an empty "
                    "epoch. Give the loader workers, and drop its state from this checkpoint, which needs none: "
                    "checkpoint['loops']['fit_loop']['state_dict'].clear()"
                )
            self._progress = Position(self._board.begin_pass(saved.epoch + 1), [fresh], is_counted=is_counted)
        else:
            self._progress = saved.continued_as(fresh)
            self._board.begin_pass(saved.epoch)
        self._resumes = False
        if not frameworks.worker():
            self._board.post()
        return self._progress

    def _read(self, progress: Position, rank: int, share: int) -> Iterator[Any]:
        runs, done = self.plan.shares(progress, rank)[share], progress.stage.done
        reader, key = FeedReader(self.feeds, runs), self.plan.key(progress, rank, share)
        for position, payload in windows.read(reader.read_run, runs, self.plan.windowing, key, done[share]):
            sample = reader.prepare(position, payload)
            done[share] += 1
            yield sample
