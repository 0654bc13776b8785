"""What the trainers that jobs write for can read."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from shardsmith.core.catalog import Catalog
from shardsmith.core.recipe import Check

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainerReads(Check):
    """Warns of a compression that the trainer's reader cannot be told of. The files' names do not show it."""

    trainer: str
    compression: str
    readable: Sequence[str] = ("none",)

    def before(self, catalog: Catalog) -> None:
        if self.compression not in self.readable:
            message = "%s cannot read files written with --compression %s, only with %s. shardsmith.load can."
            logger.warning(message, self.trainer, self.compression, " or ".join(self.readable))
