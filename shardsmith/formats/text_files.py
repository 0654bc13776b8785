"""Reads a user's text file within its limit, and turns its bytes into text."""

import logging
import re

from shardsmith import storage
from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits
from shardsmith.storage import FileRef

logger = logging.getLogger(__name__)

# Among more code pages, a few accents do not tell which one it is, and a wrong guess would rename classes.
_RECOGNISED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STARTS_AS_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[\[{]")
_BYTES_TO_JUDGE = 1 << 16


def read(source: str | FileRef, limit: limits.Size) -> bytes:
    """Gives a file's bytes. The start of a large one is looked at first, in case it is the wrong file."""
    file = storage.stat(source) if isinstance(source, str) else source
    if file is None:
        return storage.read_bytes(str(source))  # it is a pipe, or this says why it cannot be read
    limit.check(file)
    if file.size > limits.LINE.most and not file.zip_entry:
        with storage.open_listed(file) as stream:
            start = stream.read(limits.LINE.most + 1)
        if not start.startswith(_WORKBOOKS) and _is_binary(start[:_BYTES_TO_JUDGE]):
            raise ShardsmithError(f"{file.location} is not text. Check that it is the right file.")
        check_lines(file.location, start)
    return limit.read(file)


def check_lines(path: str, data: bytes) -> None:
    """Refuses a workbook, and a line without end. JSON often is one long line."""
    if data.startswith(_WORKBOOKS):
        raise ShardsmithError(f"{path} is a workbook or an archive, not text. Save the table as CSV.")
    start = 0
    while (end := start + limits.LINE.most + 1) <= len(data) and not _STARTS_AS_JSON.match(data):
        if (last_break := max(data.rfind(b"\n", start, end), data.rfind(b"\r", start, end))) < 0:
            line = (data.count(b"\n", 0, start) or data.count(b"\r", 0, start)) + 1
            raise limits.LINE.refusal(f"Line {line} of {path}")
        start = last_break + 1


def _is_binary(start: bytes) -> bool:
    return b"\0" in start and not _recognise(start)


def _recognise(data: bytes) -> str | None:
    import chardet

    return chardet.detect(data, include_encodings=_RECOGNISED, max_bytes=len(data) + 1)["encoding"]


def decode(path: str, data: bytes, encoding: str | None = None) -> str:
    """Decodes strictly, as `encoding` or else as what the bytes appear to be."""
    if encoding is None:
        encoding = _recognise(data) or "utf-8"
        if encoding.lower().endswith("1252") and not data.isascii():
            logger.warning("%s is not UTF-8, so it is read as Windows-1252. If it is not, give --text_encoding.", path)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise ShardsmithError(
            f"Line {line} of {path} is not valid {encoding.upper()}. Give --text_encoding the file's encoding, such "
            "as shift_jis or cp1251, or save it as UTF-8."
        ) from None
