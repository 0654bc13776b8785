"""Gathers a run's warnings from all its workers, so that the closing summary and `--json` have every one."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from shardsmith.common.text import without_secrets

T = TypeVar("T")

logger = logging.getLogger("shardsmith")

_receiver: ContextVar[Callable[[str], None] | None] = ContextVar("receiver", default=None)


def warn(message: str, *arguments: Any) -> None:
    """Takes what `Logger.warning` does. Use it for all that a conversion warns of."""
    (_receiver.get() or _log)(without_secrets(message % arguments if arguments else message))


def _log(warning: str) -> None:
    logger.warning("%s", warning)


@contextmanager
def gathering(logs_at_once: bool = True) -> Iterator[list[str]]:
    """Gives a list that receives the warnings from within, also those of `ordered_map`'s threads.

    Without `logs_at_once`, for work that the summary is about to follow, they are logged only if it fails.
    """
    warnings: list[str] = []

    def receive(warning: str) -> None:
        warnings.append(warning)
        if logs_at_once:
            _log(warning)

    token = _receiver.set(receive)
    try:
        yield warnings
    except BaseException:
        for warning in () if logs_at_once else warnings:
            _log(warning)
        raise
    finally:
        _receiver.reset(token)


def gathered(make: Callable[[], Iterable[T]], warnings: list[str]) -> Iterator[T]:
    """Yields what `make` gives and adds its warnings to the list, but none of the code that runs between the items."""

    def items() -> Iterator[T]:
        yield from make()

    remaining = items()
    while True:
        with gathering() as more:
            item = list(itertools.islice(remaining, 1))
        warnings += more
        if not item:
            return
        yield item[0]
