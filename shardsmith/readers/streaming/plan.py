"""Holds what decides a stream's order: the part, and the caller's choices."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from shardsmith.dataset.manifest import Part
from shardsmith.readers.shares import content_digest
from shardsmith.readers.streaming import order
from shardsmith.readers.streaming.pytorch import Seat

_ORDER_VERSION = 1  # any change to the order of a stream must raise it, or a checkpoint would resume wrongly


@dataclass(frozen=True)
class Plan:
    part: Part
    shuffle: bool
    seed: int
    equal_lengths: bool
    batch_size: int

    def part_of(self, rank: Seat) -> Part:
        """Gives the shards that a rank may read: its own folder's, if the split was written for as many ranks."""
        if not self._has_folders(rank):
            return self.part
        own = (tuple(shard for shard in task.shards if shard.worker == rank.number) for task in self.part.tasks)
        tasks = (replace(task, shards=shards) for task, shards in zip(self.part.tasks, own, strict=True))
        return replace(self.part, tasks=tuple(tasks))

    def length(self, rank: Seat) -> int:
        return order.length(self._runs(0, rank))

    def shares(self, epoch: int, rank: Seat, workers: int) -> list[order.Runs]:
        """Gives the positions in `part_of(rank)` that each of the rank's workers reads."""
        runs = self._runs(epoch, rank)
        return [order.share(runs, worker, workers, self.batch_size) for worker in range(workers)]

    def terms(self, rank: Seat) -> dict[str, Any]:
        """Gives all that must be the same for a saved place to mean the same."""
        chosen = {name: getattr(self, name) for name in ("shuffle", "seed", "equal_lengths", "batch_size")}
        return {"order_version": _ORDER_VERSION, "content": self._content, "world_size": rank.total, **chosen}

    @functools.cached_property
    def _content(self) -> str:
        return content_digest(self.part)

    def _has_folders(self, rank: Seat) -> bool:
        return self.part.settings.get("workers") == rank.total

    def _runs(self, epoch: int, rank: Seat) -> order.Runs:
        runs = order.stored([shard.records for shard in self.part_of(rank).shards])
        runs = order.shuffled(runs, self.seed, epoch) if self.shuffle else runs
        if self._has_folders(rank):
            shards = self.part.shards
            shortest = min(sum(each.records for each in shards if each.worker == n) for n in range(rank.total))
        else:
            runs, shortest = order.share(runs, *rank), self.part.records // rank.total
        return order.cut(runs, 0, shortest) if self.equal_lengths else runs
