"""Serialises Examples without TensorFlow, for a job or an encoder of your own."""

from shardsmith.formats.wire import bytes_feature, bytes_list, example, float_list, int64_feature, int64_list, tensor

__all__ = ["bytes_feature", "bytes_list", "example", "float_list", "int64_feature", "int64_list", "tensor"]
