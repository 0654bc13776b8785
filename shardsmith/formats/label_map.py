"""The Object Detection API's label map, which is protobuf's text format."""

import re
from collections.abc import Mapping

from shardsmith import storage
from shardsmith.errors import ShardsmithError

LARGEST_ID = (1 << 31) - 1


def serialize(classes: Mapping[str, int]) -> bytes:
    items = []
    for name, label in sorted(classes.items(), key=lambda item: item[1]):
        escaped = re.sub(r"[\x00-\x1f]", lambda found: f"\\{ord(found[0]):03o}", re.sub(r"['\\]", r"\\\g<0>", name))
        items.append(f"item {{\n  id: {label}\n  name: '{escaped}'\n}}\n")
    return "".join(items).encode("utf-8", "backslashreplace")


def read(path: str) -> dict[str, int]:
    """Each class's id, by its display name if it has one. The background is left out."""
    from google.protobuf import text_format

    from shardsmith.formats import messages

    message = messages.LabelMap()
    try:
        text_format.Parse(storage.read_bytes(path).decode("utf-8-sig"), message, allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise ShardsmithError(f"{path} is not a label map: {str(error)[:200]}") from None

    items = [item for item in message.item if (item.id, item.name) != (0, "background")]
    classes = {item.display_name or item.name: item.id for item in items if item.HasField("id")}
    if not items or len(set(classes.values())) != len(items):
        raise ShardsmithError(
            f"{path} must give each class a name and an id of its own, as in: item {{ id: 1 name: 'cat' }}"
        )
    return classes
