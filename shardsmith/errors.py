"""The failures we expect. Each message names the file and the fix, and is shown without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class ShardsmithError(Exception):
    """The work could not be done. The command exits with status 1."""


class UsageError(ShardsmithError, ValueError):
    """A flag or an argument is wrong. The command exits with status 2."""


class UserCodeError(ShardsmithError):
    """A function of the user's raised. The message's further lines are its traceback."""


class StorageError(ShardsmithError):
    """A read or a write failed, retries included."""


class NotFoundError(StorageError):
    """The file is not there."""


class Unusable(Exception):
    """This sample's content is at fault. The engine logs a rejection and carries on.

    `reason` is a short code to group by. `path` is needed only when the sample's first file is not the
    one to blame.
    """

    def __init__(self, reason: str, detail: str, path: str | None = None) -> None:
        super().__init__(reason, detail, path)
        self.reason = reason
        self.detail = detail
        self.path = path


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Names the file that any Unusable from within is about."""
    try:
        yield
    except Unusable as fault:
        raise Unusable(fault.reason, fault.detail, path) from None
