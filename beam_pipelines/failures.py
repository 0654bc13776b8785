"""Getting our own errors back from the wrapping and the logging that runners give them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from shardsmith import errors
from shardsmith.errors import ShardsmithError

_OUR_ERROR = re.compile(r"\bshardsmith\.(?:errors|records|storage\.gcs)\.(?!Unusable\b)(\w+): (.+)")
_BEAM_SUFFIX = re.compile(r" \[while running \\?'.*", re.DOTALL)


def recover(error: BaseException) -> ShardsmithError | None:
    """The expected failure behind `error`, if there is one. From another process it arrives as a traceback's text."""
    if isinstance(error, ShardsmithError):
        return type(error)(_BEAM_SUFFIX.sub("", str(error)))
    if not (found := _OUR_ERROR.findall(str(error))):
        return None
    kind, message = found[-1]  # the earlier ones are its causes
    return getattr(errors, kind, ShardsmithError)(_BEAM_SUFFIX.sub("", message))


def _is_unexpected(record: logging.LogRecord) -> bool:
    if record.exc_info and record.exc_info[1] and recover(record.exc_info[1]):
        return False
    return not _OUR_ERROR.search(record.getMessage())


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raises an expected failure as itself, and keeps Beam from logging its traceback."""
    handlers = [*logging.root.handlers, *filter(None, [logging.lastResort])]
    for handler in handlers:
        handler.addFilter(_is_unexpected)
    try:
        yield
    except Exception as error:
        if ours := recover(error):
            raise ours from None
        raise
    finally:
        for handler in handlers:
            handler.removeFilter(_is_unexpected)
