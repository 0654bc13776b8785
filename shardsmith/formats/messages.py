"""Builds protobuf classes for a label map and for `tf.train.Example`, without importing TensorFlow.

A detection record has many short lists, which protobuf's own parser reads ten times faster than `wire`.
"""

from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import DecodeError

__all__ = ["DecodeError", "Example", "Feature", "LabelMap"]

_DESCRIPTION = """
name: "shardsmith/detection.proto"
message_type { name: "Bytes" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type {
  name: "Floats"
  field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED options { packed: true } }
}
message_type { name: "Int64s" field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: ".Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: ".Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: ".Int64s" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 type_name: ".Features.FeatureEntry" label: LABEL_REPEATED }
  nested_type {
    name: "FeatureEntry"
    options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: ".Features" } }
message_type {
  name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT64 }
  field { name: "display_name" number: 3 type: TYPE_STRING }
}
message_type { name: "LabelMap" field { name: "item" number: 1 type_name: ".Item" label: LABEL_REPEATED } }
"""

_classes = message_factory.GetMessages([text_format.Parse(_DESCRIPTION, descriptor_pb2.FileDescriptorProto())])
Example, Feature, LabelMap = _classes["Example"], _classes["Feature"], _classes["LabelMap"]
