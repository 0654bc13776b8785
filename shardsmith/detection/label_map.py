"""The Object Detection API's label map, which is protobuf's text format."""

import re
from collections.abc import Mapping

from shardsmith import manifest, storage
from shardsmith.errors import ShardsmithError

FILE = f"{manifest.META}/label_map.pbtxt"
LARGEST_ID = (1 << 31) - 1


def serialize(classes: Mapping[str, int]) -> bytes:
    items = []
    for name, label in sorted(classes.items(), key=lambda item: item[1]):
        escaped = re.sub(r"[\x00-\x1f]", lambda found: f"\\{ord(found[0]):03o}", re.sub(r"['\\]", r"\\\g<0>", name))
        items.append(f"item {{\n  id: {label}\n  name: '{escaped}'\n}}\n")
    return "".join(items).encode("utf-8", "backslashreplace")


def read(path: str) -> dict[str, int]:
    """Each class's id, by its display name if it has one. The background is left out."""
    from google.protobuf import descriptor_pb2, message_factory, text_format

    file = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    fields = file.message_type.add(name="Item").field
    fields.add(name="name", number=1, type=kinds.TYPE_STRING)
    fields.add(name="id", number=2, type=kinds.TYPE_INT64)
    fields.add(name="display_name", number=3, type=kinds.TYPE_STRING)
    file.message_type.add(name="Map").field.add(name="item", number=1, type_name=".Item", label=kinds.LABEL_REPEATED)
    message = message_factory.GetMessages([file])["Map"]()
    try:
        text_format.Parse(storage.read_bytes(path).decode("utf-8-sig"), message, allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise ShardsmithError(f"{path} is not a label map: {str(error)[:200]}") from None

    items = [item for item in message.item if (item.id, item.name) != (0, "background")]
    classes = {item.display_name or item.name: item.id for item in items if item.HasField("id")}
    if not items or len(set(classes.values())) != len(items):
        raise ShardsmithError(
            f"{path} must give each class a name and an id of its own, as in: item {{ id: 1 name: 'cat' }}"
        )
    return classes
