"""Divides an epoch among ranks and loader workers, and what is left of it again if their numbers change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardsmith.readers.streaming import order, windows
from shardsmith.readers.streaming.order import Order, Runs
from shardsmith.readers.streaming.progress import Position, Stage
from shardsmith.readers.streaming.windows import ShuffleWindowing


@dataclass(frozen=True)
class Plan:
    order: Order
    seed: int | None  # of the windows; None shuffles none
    windowing: ShuffleWindowing
    terms: Mapping[str, Any]  # what must be unchanged for a checkpoint to be resumed
    folders: tuple[Order, ...] = ()  # each rank's own, if there are as many ranks

    def length(self, stage: Stage, rank: int) -> int:
        total, count = self.order.length, stage.world_size
        if len(self.folders) == count:
            lengths = [folder.length for folder in self.folders]
        else:
            lengths = [(number + 1) * total // count - number * total // count for number in range(count)]
        return min(lengths) if stage.equal_lengths else lengths[rank]

    def shares(self, position: Position, rank: int) -> list[Runs]:
        """Gives what each of the rank's workers reads in the position's last stage."""
        stages, epoch = position.stages, position.epoch
        pools = self._pools(position)
        for number, following in enumerate(stages[1:]):
            pools = [self._left(pools, Position(epoch, stages[: number + 1]), each) for each in range(len(pools))]
            if following.world_size != len(pools):
                pools = order.divide([run for pool in pools for run in pool], following.world_size)
        return _divide(pools, stages[-1], rank)[0]

    def key(self, position: Position, rank: int, share: int) -> tuple[int, ...] | None:
        """Gives what shuffles a share's windows."""
        return None if self.seed is None else (self.seed, position.epoch, rank, share)

    def _pools(self, position: Position) -> list[Runs]:
        """Gives each rank's records in the position's first stage."""
        ranks, epoch = position.stages[0].world_size, position.epoch
        if len(self.folders) == ranks:
            return [folder.runs(epoch) for folder in self.folders]
        if position.is_counted and epoch and ranks > 1 and isinstance(self.order, order.EachOnce):
            # One rank may have made a pass alone. Only shares that never change are sure not to overlap then.
            first = order.divide(self.order.runs(0), ranks)
            return [order.EachOnce(pool, self.order.seed).runs(epoch) for pool in first]
        return order.divide(self.order.runs(epoch), ranks)

    def _left(self, pools: list[Runs], position: Position, rank: int) -> Runs:
        shares, left = _divide(pools, position.stage, rank)
        for number, (share, done) in reversed(list(enumerate(zip(shares, position.stage.done, strict=True)))):
            left = windows.remaining(share, self.windowing, self.key(position, rank, number), done) + left
        return left


def _divide(pools: list[Runs], stage: Stage, rank: int) -> tuple[list[Runs], Runs]:
    """Gives the shares of a rank's workers, and what is cut for equal lengths."""
    whole = order.length(pools[rank])
    kept, cut = order.split(pools[rank], [0, min(map(order.length, pools)) if stage.equal_lengths else whole, whole])
    return order.divide(kept, len(stage.done), stage.batch_size), cut
