"""Writes one object to Google Cloud Storage."""

import base64
import posixpath
from contextlib import suppress
from typing import Any

import google_crc32c
import requests
from google.api_core import exceptions as api_errors

from shardsmith.errors import StorageError
from shardsmith.storage.gcs_client import blob_at, once, request, session, timeout
from shardsmith.storage.gcs_failures import explained

CHUNK_BYTES = 8 << 20

# Not `mimetypes`, whose answers vary with the machine. A browser downloads whatever is not here.
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    **dict.fromkeys((".txt", ".jsonl", ".csv", ".tsv", ".md", ".pbtxt"), "text/plain; charset=utf-8"),
}


class Upload:
    """Sends a small object in one request, and a larger one in chunks that are resumed where GCS says they ended.

    Google's own writer fails when GCS keeps only a part of a chunk, as it may.
    """

    def __init__(self, path: str, if_generation_match: int | None = None) -> None:
        self._path = path
        self._arguments: dict[str, Any] = {
            "content_type": _CONTENT_TYPES.get(posixpath.splitext(path)[1], "application/octet-stream"),
            "if_generation_match": if_generation_match,
        }
        self._url = ""  # of the session, once there is one
        self._stored = 0  # how many bytes GCS has confirmed
        self._pending = bytearray()  # the bytes after those
        self._checksum = google_crc32c.Checksum()
        self._is_unsure = False  # whether GCS may have more than it has confirmed
        self._is_done = False

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            piece = bytes(data[start : start + CHUNK_BYTES])
            self._checksum.update(piece)
            self._pending += piece
            while len(self._pending) > CHUNK_BYTES:  # so something is always left for the last chunk
                request("write", self._path, self._advance)

    def finish(self) -> None:
        if not self._url:
            data = bytes(self._pending)
            request("write", self._path, lambda: self._blob().upload_from_string(data, **self._arguments, **once()))
            return
        while not self._is_done:
            request("write", self._path, self._advance)

    def abandon(self) -> None:
        if self._url:
            with suppress(StorageError), explained("write", self._path):
                session().delete(self._url, timeout=timeout())

    def _blob(self) -> Any:
        blob = blob_at(self._path)
        blob.cache_control = "no-store"  # or a public bucket serves other readers what it held an hour ago
        return blob

    def _advance(self) -> None:
        """Gets more bytes confirmed, or raises. So only the tries that achieve nothing count against the limit."""
        self._url = self._url or self._blob().create_resumable_upload_session(**self._arguments, **once())
        if self._is_unsure and self._put(b"", {"Content-Range": "bytes */*"}):
            return
        chunk = bytes(memoryview(self._pending)[:CHUNK_BYTES])
        end, is_last = self._stored + len(chunk), len(self._pending) <= CHUNK_BYTES
        span = f"{self._stored}-{end - 1}" if chunk else "*"
        headers = {"Content-Range": f"bytes {span}/{end if is_last else '*'}"}
        if is_last:  # GCS refuses an object that does not match
            headers["X-Goog-Hash"] = f"crc32c={base64.b64encode(self._checksum.digest()).decode()}"
        if not self._put(chunk, headers):
            raise ConnectionError("GCS kept none of the bytes that were sent")

    def _put(self, chunk: bytes, headers: dict[str, str]) -> bool:
        """Says whether the reply shows progress."""
        self._is_unsure = True
        reply = session().put(self._url, chunk, headers=headers, timeout=timeout())
        if reply.status_code in (200, 201):
            self._is_done = True
            return True
        if reply.status_code != 308:
            raise api_errors.from_http_response(reply)
        self._is_unsure = False
        gained = _confirmed_bytes(reply) - self._stored
        if not 0 <= gained <= len(self._pending):
            raise StorageError(f"Cannot write {self._path}: GCS lost track of it. Run again: finished shards are kept.")
        del self._pending[:gained]
        self._stored += gained
        return gained > 0


def _confirmed_bytes(reply: requests.Response) -> int:
    kept = reply.headers.get("Range")  # such as bytes=0-262143
    return int(kept.rpartition("-")[2]) + 1 if kept else 0
