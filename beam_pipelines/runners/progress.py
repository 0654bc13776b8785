"""Shows how far a local run has come."""

import logging
import sys
import time
from typing import Any

from beam_pipelines.runners import notebooks
from shardsmith.common.text import counted

logger = logging.getLogger("shardsmith")

_LINE_SECONDS = 10.0


class Progress:
    """Shows a bar on a terminal or in a notebook, and a plain line every ten seconds elsewhere."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._total = self._done = 0
        self._started = self._reported = 0.0

    def start(self, total: int, doing: str = "Converting") -> None:
        self.close()
        self._total, self._done = total, 0
        self._started = self._reported = time.monotonic()
        if sys.stderr.isatty() or notebooks.is_interactive():
            from tqdm import tqdm

            self._bar = tqdm(total=total, desc=doing, unit=" samples", dynamic_ncols=True, leave=False, smoothing=0.05)
        else:
            logger.info("%s %s", doing, counted(total, "sample"))

    def advance(self, samples: int) -> None:
        self._done += samples
        if (bar := self._bar) is not None:
            bar.update(samples)
        elif samples and (now := time.monotonic()) - self._reported >= _LINE_SECONDS:
            self._reported = now
            rate = self._done / (now - self._started)
            minutes, seconds = divmod(round((self._total - self._done) / rate), 60)
            done = f"{self._done:,} of {self._total:,} samples ({self._done / self._total:.0%})"
            logger.info("%s, %s/s, %d:%02d left", done, f"{rate:,.0f}", minutes, seconds)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
