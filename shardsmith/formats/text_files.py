"""Reads a user's text file within its limit, and turns its bytes into text."""

import json
import re
from contextlib import suppress

from shardsmith import storage
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import limits
from shardsmith.storage import FileRef

NOT_UNICODE = "text_encoding"  # the reason of a rejection that stops the run, since a flag would save the file

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STARTS_AS_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[\[{]")
_BYTES_TO_JUDGE = 1 << 16
_LARGEST_ZIPPED_START = 1 << 30
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")


class EncodingError(ShardsmithError):
    """The file is text, but not in the encoding that it was read in."""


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


def start_of(file: FileRef, size: int = _BYTES_TO_JUDGE) -> str:
    """Gives the first of a file's text, roughly decoded, by which its format is recognised."""
    data = b""
    if file.size > 0 and not file.zip_entry:
        with storage.open_listed(file, size) as stream:
            data = stream.read(size)
    elif 0 < file.size <= _LARGEST_ZIPPED_START:
        with suppress(Unusable):  # whoever reads it will say why
            data = storage.read(file)[:size]
    return data.decode(json.detect_encoding(data), "ignore").lstrip("\ufeff \t\r\n")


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
    return bool(_CONTROL.search(start.decode(json.detect_encoding(start), "replace")))


def decode(path: str, data: bytes, encoding: str | None = None) -> str:
    """Decodes strictly, as `encoding` or else as Unicode. No code page is guessed: a wrong one would rename classes."""
    encoding = encoding or json.detect_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before, after = error.object[: error.start], error.object[error.start :]
        lines = before.decode(encoding, "ignore").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        if _CONTROL.search(rest := after[:_BYTES_TO_JUDGE].decode(error.encoding, "backslashreplace")):
            raise ShardsmithError(
                f"Line {len(lines)} of {path} is not text. Check that it is the right file."
            ) from None
        shown = lines[-1][-40:] + re.split("[\r\n]", rest)[0][:60]
        raise EncodingError(
            f"Line {len(lines)} of {path} is not valid {encoding.upper().removesuffix('-SIG')}: {shown}. Save it as "
            "UTF-8, or name its encoding: --text_encoding cp1252 for Western Windows, or cp1251, gbk, shift_jis and "
            "their like."
        ) from None


def read_or_reject(file: FileRef, limit: limits.Size, encoding: str | None, reason: str) -> str:
    """Gives the text of one sample's own file, or raises Unusable."""
    data = limit.read_or_reject(file, reason)
    try:
        return decode(file.location, data, encoding)
    except ShardsmithError as error:
        raise as_unusable(error, reason) from None


def as_unusable(error: Exception, reason: str) -> Unusable:
    """Turns a failure to read one sample's own text file into the sample's rejection."""
    return Unusable(NOT_UNICODE if isinstance(error, EncodingError) else reason, str(error).rstrip("."))
