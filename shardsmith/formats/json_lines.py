"""Writes and reads the JSON Lines of a dataset's logs and notes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from shardsmith import storage
from shardsmith.errors import ShardsmithError


def serialize(rows: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parse_value(data: bytes) -> Any:
    """Raises ValueError. msgspec is the faster, but refuses the surrogates of a name that is not UTF-8."""
    try:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data)
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read(path: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(storage.read_bytes(path).splitlines(), 1):
        try:
            yield parse_value(line)
        except ValueError:
            raise ShardsmithError(f"Line {number} of {path} is damaged. Delete the file and convert again.") from None
