"""Tracks how far a rank has come in its epoch, and tells its loader's workers which epoch it is and where to begin."""

import copy
import dataclasses
import enum
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardsmith.errors import UsageError
from shardsmith.readers.streaming import frameworks

_MOST_WORKERS = 256
_CHOOSER, _CHOSEN, _IS_UNCOUNTED, _AWAITS_RESUMING, _POSTED, _PASSES = range(6)  # places on the board
_START = _PASSES + 1 + _MOST_WORKERS
_START_BYTES = 1 << 14
_LOADER_BITS = 24


@dataclass
class Stage:
    """Says how a stretch of an epoch was divided, and counts the records given out from each worker's share."""

    world_size: int
    equal_lengths: bool
    batch_size: int
    done: list[int]
    turn: int = 0  # the share that the next batch comes from, as a DataLoader takes them in turn

    def is_divided_like(self, other: "Stage") -> bool:
        """Says whether it can go on in the other's place. Shares that were cut for another batch size still serve."""
        return (self.world_size, self.equal_lengths, len(self.done)) == (
            other.world_size,
            other.equal_lengths,
            len(other.done),
        )

    def add_batch(self, size: int, lengths: list[int], least: int) -> bool:
        """Counts one batch, from the next worker in turn that has at least `least` records left, if any has."""
        for _ in self.done:
            share, self.turn = self.turn, (self.turn + 1) % len(self.done)
            if lengths[share] - self.done[share] >= least:
                self.done[share] += size  # also for a short batch, as another rank's may have been longer
                return True
        return False


@dataclass
class Position:
    """Holds an epoch's stages. Each divides what those before it left, for other numbers of ranks or workers."""

    epoch: int
    stages: list[Stage]
    is_one_workers: bool = False  # it knows nothing of the other workers' shares
    is_counted: bool = False  # by this rank's own passes, so the other ranks may be in other epochs

    @property
    def stage(self) -> Stage:
        return self.stages[-1]

    @property
    def is_begun(self) -> bool:
        return any(any(stage.done) for stage in self.stages)

    def continued_as(self, fresh: Stage) -> "Position":
        """Gives a copy whose last stage is divided like this one."""
        stages = [copy.deepcopy(stage) for stage in self.stages if any(stage.done)]
        if stages and stages[-1].is_divided_like(fresh):
            return Position(self.epoch, stages, is_counted=self.is_counted)
        if stages and self.is_one_workers:
            raise UsageError(
                f"StatefulDataLoader saved this state with {self.stage.world_size} rank(s) of {len(self.stage.done)} "
                "worker(s), and each worker knows only its own share. Resume with the same numbers and settings. A "
                "state that `stream.follow(loader)` counted resumes with any."
            )
        return Position(self.epoch, [*stages, fresh], is_counted=self.is_counted)

    def to_json(self) -> dict[str, Any]:
        *earlier, last = map(dataclasses.asdict, self.stages)
        switches = {"is_one_workers": self.is_one_workers, "is_counted": self.is_counted}
        return {"epoch": self.epoch, **last, "earlier": earlier, **switches}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Position":
        names = [field.name for field in dataclasses.fields(Stage)]
        stages = [Stage(*(copy.copy(each[name]) for name in names)) for each in (*data.get("earlier", ()), data)]
        return cls(data["epoch"], stages, data.get("is_one_workers", False), data.get("is_counted", False))


class Chooser(enum.IntEnum):
    """Says who has chosen the epoch. Each outranks those before it."""

    NOBODY = 0  # passes are counted from 0
    ACCELERATE = 1  # which gives its own count before each pass, and counts from 0 after a restart
    STATE = 2  # passes are counted on from a loaded state's
    USER = 3


class Board:
    """Holds the epoch and the position in shared memory, since workers have their own copies of the stream."""

    def __init__(self) -> None:
        self._values = frameworks.shared_integers([0] * (_START + _START_BYTES))
        self._owner = os.getpid()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._owner == os.getpid():  # a plain copy, whose memory is not shared yet
            self._take_over()

    @property
    def chosen(self) -> int | None:
        """Gives the epoch of all the passes to come, unless they are counted."""
        values = self._own
        return int(values[_CHOSEN]) if values[_CHOOSER] in (Chooser.ACCELERATE, Chooser.USER) else None

    @property
    def next_epoch(self) -> int:
        return int(self._own[_PASSES:_START].max()) >> _LOADER_BITS

    def choose(self, chooser: Chooser, epoch: int) -> None:
        if chooser >= (values := self._own)[_CHOOSER]:
            values[_CHOOSER], values[_CHOSEN] = chooser, epoch

    def count_from(self, epoch: int) -> None:
        self._own[_PASSES:_START] = max(0, epoch) << _LOADER_BITS

    def begin_pass(self, epoch: int | None = None, least: int = 0) -> int:
        """Gives the epoch of a new pass: this one, the chosen one, or the next, which is at least `least`.

        A loader's workers call this at any time, and without a lock. Each notes its loader and its count in one
        word. A worker whose fellow is ahead of it joins that one's pass, and does not count another.
        """
        worker = frameworks.worker()
        if worker and worker.total > _MOST_WORKERS:
            raise UsageError(f"A stream can be read by at most {_MOST_WORKERS} workers of one loader.")
        loader, place = (frameworks.loader_id() % (1 << _LOADER_BITS), 1 + worker.number) if worker else (0, 0)
        passes = [divmod(word, 1 << _LOADER_BITS) for word in self._own[_PASSES:_START].tolist()]
        if epoch is None and (epoch := self.chosen) is None:
            ahead = [count for count, whose in passes[1:] if worker and whose == loader and count > passes[place][0]]
            epoch = ahead[0] - 1 if ahead else max(least, max(passes)[0])
        self._own[_PASSES + place] = max(0, epoch + 1) % (1 << 63 - _LOADER_BITS) << _LOADER_BITS | loader
        return epoch

    @property
    def is_uncounted(self) -> bool:
        """Says whether a loader has read ahead in this pass while nothing counted its batches."""
        return bool(self._own[_IS_UNCOUNTED])

    def mark_uncounted(self) -> None:
        self._own[_IS_UNCOUNTED] = True

    @property
    def awaits_resuming(self) -> bool:
        return bool(self._own[_AWAITS_RESUMING])

    @property
    def start(self) -> Position | None:
        """Gives the point from which a counted pass begins, or None if there is no such pass."""
        text = bytes(self._own[_START : _START + self._own[_POSTED]].tolist())
        return Position.from_json(json.loads(text)) if text else None

    def post(self, start: Position | None = None, awaits_resuming: bool = False) -> None:
        text = json.dumps(start.to_json()).encode() if start else b""
        if len(text) > _START_BYTES:
            raise UsageError("This epoch has been divided anew too often. Call set_epoch with the next one.")
        values = self._own
        values[_START : _START + len(text)] = list(text)
        values[_IS_UNCOUNTED], values[_AWAITS_RESUMING], values[_POSTED] = False, awaits_resuming, len(text)

    @property
    def _own(self) -> Any:
        if self._owner != os.getpid() and not frameworks.worker():  # another rank, which was handed the stream
            self._take_over()
        return self._values.numpy() if hasattr(self._values, "numpy") else self._values

    def _take_over(self) -> None:
        self._values, self._owner = frameworks.shared_integers(self._values.tolist()), os.getpid()
