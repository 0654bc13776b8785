"""Defines the failures we expect. Each message names the file and the fix, and is shown without a traceback."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from shardsmith.common.text import without_secrets

AUDIT_EXTRA = "audit"


class ShardsmithError(Exception):
    """The work could not be done. The command exits with status 1."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class UsageError(ShardsmithError, ValueError):
    """A flag or an argument is wrong. The command exits with status 2."""


class Undecided(UsageError):
    """The input can be read in several ways. `choices` has the flags that settle it, by what each reading does."""

    choices: Mapping[str, Mapping[str, str]] = {}

    @classmethod
    def between(cls, problem: str, choices: Mapping[str, Mapping[str, str]]) -> Self:
        def typed(flags: Mapping[str, str]) -> str:
            return " ".join(f"--{name} {shlex.quote(value)}" for name, value in flags.items())

        error = cls(f"{problem} Give {', or '.join(f'{typed(flags)} to {does}' for does, flags in choices.items())}.")
        error.choices = choices
        return error


class UserCodeError(ShardsmithError):
    """A function of the user's raised. The message's further lines are its traceback."""


class StorageError(ShardsmithError):
    """A read or a write failed, retries included."""


class NotFoundError(StorageError):
    """The file is not there."""


class AccessDeniedError(StorageError):
    """This account has no credentials, or lacks a permission. Another account might succeed."""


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


def missing_package(error: ModuleNotFoundError) -> ShardsmithError:
    """Says what to install, for work that needs more than `shardsmith-reader` brings."""
    return ShardsmithError(
        f"This needs the package {(error.name or '').partition('.')[0]!r}, which is not installed. shardsmith-reader "
        "brings only what `open`, `stream` and `verify` need. For the rest, run `pip uninstall shardsmith-reader`, "
        "and then install shardsmith."
    )


@contextmanager
def needing_all_of_shardsmith() -> Iterator[None]:
    """Turns a failed import from within into the message of `missing_package`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_package(error) from None


@contextmanager
def needing_the_audit_extra(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ShardsmithError(
            f"{what} needs the package {(error.name or '').partition('.')[0]}. Install Shardsmith with its extra "
            f"`{AUDIT_EXTRA}`, or run `pip install timm faiss-cpu`."
        ) from None


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Names the file that any Unusable from within is about."""
    try:
        yield
    except Unusable as fault:
        raise Unusable(fault.reason, fault.detail, path) from None
