"""The one reader of the lists and tables that users supply."""

from shardsmith import storage
from shardsmith.errors import ShardsmithError


def read_class_names(path: str) -> list[str]:
    """One name a line, in the order of their ids."""
    data = storage.read_bytes(path)
    text = (
        data.decode("utf-16") if data[:2] in (b"\xff\xfe", b"\xfe\xff") else data.decode("utf-8-sig", "surrogateescape")
    )
    lines: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if name := line.strip():
            if name in lines:
                raise ShardsmithError(f"{path} names class {name!r} on both line {lines[name]} and line {number}.")
            lines[name] = number
    if not lines:
        raise ShardsmithError(f"{path} names no class. Write one name a line.")
    return list(lines)
