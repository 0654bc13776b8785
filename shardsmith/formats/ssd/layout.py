"""The names and shapes that the trainer expects."""

from shardsmith.dataset.schema import Field, Schema

SIDE = 300
DEFAULT_BOXES = 8732
LAST_STEP = 999_999  # the trainer sorts names, which have six digits
IMAGE_BYTES = 4 * (SIDE * SIDE * 3 + 1 + DEFAULT_BOXES * 5)  # with its targets
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)


def batch_name(worker: int, batch_size: int, step: int) -> str:
    return f"worker_{worker}/train-{batch_size}-{step:06d}.tfrecord"


def batch_schema(batch_size: int) -> Schema:
    fields = {
        "image": Field("0", "float32", (batch_size, SIDE, SIDE, 3), "tensor"),
        "num_matched_boxes": Field("1", "float32", (batch_size,), "tensor"),
        "boxes": Field("2", "float32", (batch_size, DEFAULT_BOXES, 4), "tensor"),
        "classes": Field("3", "int32", (batch_size, DEFAULT_BOXES), "tensor"),
    }
    return Schema(fields, "tensors")
