"""Turning the bytes of a user's text file into text."""

import logging

from shardsmith.errors import ShardsmithError

logger = logging.getLogger(__name__)

# Among more code pages, a few accents do not tell which one it is, and a wrong guess would rename classes.
_RECOGNISED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def decode(path: str, data: bytes, encoding: str | None = None) -> str:
    """Decodes strictly, as `encoding` or else as what the bytes appear to be."""
    if encoding is None:
        import chardet

        encoding = chardet.detect(data, include_encodings=_RECOGNISED, max_bytes=len(data) + 1)["encoding"] or "utf-8"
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
