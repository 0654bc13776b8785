"""Sends requests to Google Cloud Storage, with one client for each process, and retries every request."""

import functools
import io
import math
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

# Otherwise each client fetches the bucket's metadata, which read-only roles may not even see.
os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")

import requests
import tenacity
import urllib3
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from shardsmith.errors import UsageError
from shardsmith.storage.base import billing_project
from shardsmith.storage.gcs_failures import explained, is_passing

T = TypeVar("T")

_CONNECTIONS = 64
_UNSENT_BYTES = 128 << 10
_client_lock = threading.Lock()
# Data loaders fork while other threads read, and a child must not inherit the lock held.
os.register_at_fork(
    before=_client_lock.acquire, after_in_parent=_client_lock.release, after_in_child=_client_lock.release
)


def client() -> Any:
    with _client_lock:
        return _client_for(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"))


@functools.cache
def _client_for(process_id: int, emulator: str | None) -> Any:
    """Makes a client. It is cached by process, because a forked child must not share its parent's connections."""
    made = storage.Client(project=None, credentials=AnonymousCredentials() if emulator else None)
    for adapter in made._http.adapters.values():  # widened, not replaced: one may hold a client certificate
        adapter.init_poolmanager(requests.adapters.DEFAULT_POOLSIZE, _CONNECTIONS, socket_options=_socket_options())
    made._http.auth = _send_in_blocks  # the one hook that sees each request; google-auth does not use it
    return made


def session() -> requests.Session:
    return client()._http


def _send_in_blocks(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
    """Makes the time-out count silence. It limits each send, and bytes would go in one, however slow the link."""
    if isinstance(prepared.body, bytes):
        prepared.body = io.BytesIO(prepared.body)  # type: ignore[assignment]
    return prepared


def _socket_options() -> list[Any]:
    """Keeps the system from queueing megabytes, whose slow departure would pass for a silent server."""
    options = list(urllib3.connection.HTTPConnection.default_socket_options)
    with suppress(AttributeError, OSError), socket.socket() as trial:  # not every system has the option
        option = (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        trial.setsockopt(*option)
        options.append(option)
    return options


def name_of(path: str) -> str:
    return path.removeprefix("gs://").partition("/")[2]


def bucket_of(path: str) -> Any:
    return client().bucket(path.removeprefix("gs://").partition("/")[0], user_project=billing_project())


def blob_at(path: str, generation: int | None = None) -> Any:
    return bucket_of(path).blob(name_of(path), generation=generation)


def timeout() -> float:
    """Gives the seconds of silence on a connection after which a try is given up."""
    return _setting("SHARDSMITH_GCS_TIMEOUT", 30)


def once() -> dict[str, Any]:
    """Gives the arguments with which Google's client makes a single try."""
    return {"retry": None, "timeout": timeout()}


def request(verb: str, path: str, send: Callable[[], T]) -> T:
    """Calls `send`, and retries it. That is not left to the client, which gives up on a corrupt or cut body."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_passing),
        stop=tenacity.stop_after_attempt(math.ceil(_setting("SHARDSMITH_GCS_ATTEMPTS", 9))),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=16),
        reraise=True,
    )
    with explained(verb, path):
        return retrying(send)


def _setting(variable: str, default: float) -> float:
    text = os.environ.get(variable)
    try:
        value = float(text or default)
    except ValueError:
        value = 0
    if not 0 < value < 1e9:
        raise UsageError(f"{variable} is {text!r}. Set it to a positive number, such as {default}.")
    return value
