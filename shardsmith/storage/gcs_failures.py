"""Says which failures of Google Cloud Storage pass, and what the others mean to a user."""

import http.client
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import requests
import urllib3
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from shardsmith.errors import AccessDeniedError, NotFoundError, StorageError
from shardsmith.storage.base import BILLING_VARIABLE, PreconditionFailed

RETENTION_ADVICE = (
    "A commit moves and deletes new files, which a retention policy or a hold forbids. "
    "Convert into another bucket, and copy the dataset here."
)

_BROKEN_TRANSFER = (
    ConnectionError,
    TimeoutError,
    DataCorruption,
    auth_errors.TransportError,
    http.client.HTTPException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)
_FAULTS = (*_BROKEN_TRANSFER, InvalidResponse, api_errors.GoogleAPIError, auth_errors.GoogleAuthError)
_RETAINED = re.compile("cannot be deleted|deletion is not allowed")  # the status is 403, as for a missing role
_REQUESTED_URL = re.compile(r"\S*/storage/v1/\S*")
_LONGEST_CAUSE = 2000  # Google's reasons hold the object's name, of up to 1,024 bytes


def status_of(error: BaseException | None) -> int:
    if isinstance(error, InvalidResponse):
        return error.response.status_code
    return (error.code or 0) if isinstance(error, api_errors.GoogleAPICallError) else 0


def is_passing(error: BaseException) -> bool:
    """Says whether another try may succeed. 409 is among them, since two runs may move one object at once."""
    return isinstance(error, _BROKEN_TRANSFER) or status_of(error) in (408, 409, 429, 500, 502, 503, 504)


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turns whatever Google's client raises into a StorageError that gives the cause and the fix."""
    try:
        yield
    except _FAULTS as error:
        kind, explanation = _diagnose(error)
        raise kind(f"Cannot {verb} {path}: {explanation}".rstrip()) from error


def _diagnose(error: BaseException) -> tuple[type[StorageError], str]:
    status, cause = status_of(error), _cause(error)
    if status == 404:
        return NotFoundError, "no such bucket or object."
    if status == 412:
        return PreconditionFailed, "another run changed it."
    if isinstance(error, auth_errors.DefaultCredentialsError | auth_errors.RefreshError):
        return AccessDeniedError, f"{cause}. Run `gcloud auth application-default login`."
    if status == 400 and "requester pays" in cause.lower():
        return StorageError, f"{cause}. Set {BILLING_VARIABLE} to the project that is to pay."
    if status == 403 and _RETAINED.search(cause):
        return StorageError, f"{cause}. {RETENTION_ADVICE}"
    if status in (401, 403):
        place = "the project that pays" if "serviceusage" in cause else "the bucket"
        return AccessDeniedError, f"{cause}. Check this account's roles on {place}."
    is_worth_a_rerun = is_passing(error) or status == 410  # an upload's session has expired
    return StorageError, f"{cause}. {'Run again: finished shards are kept.' if is_worth_a_rerun else ''}"


def _cause(error: BaseException) -> str:
    """Gives Google's own words. The client's message buries them behind the request's URL."""
    text = _REQUESTED_URL.sub("...", str(error))
    if status := status_of(error):
        response = getattr(error, "response", None)
        text = (response.text if response is not None else text) or "no reason was given"
        with suppress(AttributeError, ValueError, KeyError, TypeError):  # a download's reason is plain text
            text = response.json()["error"]["message"]  # type: ignore[union-attr]
        text = f"{status} {text}"
    return " ".join(text.split())[:_LONGEST_CAUSE].rstrip(".")
