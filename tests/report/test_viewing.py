"""Decoding records for the report."""

import tracemalloc

import numpy as np

from shardsmith import wire
from shardsmith.report import gallery
from shardsmith.schema import Field, Schema
from tests.support import encoded


def test_instance_masks_take_the_memory_of_a_few():
    side, count = 400, 100
    rows = np.arange(side, dtype=np.uint16)[:, None].repeat(side, 1)
    masks = [encoded((rows == number).astype(np.uint8), "PNG") for number in range(count)]
    payload = wire.example({"m": wire.bytes_list(masks), "l": wire.int64_list(range(1, count + 1))})
    fields = {"masks": Field("m", "uint8", (None, side, side, 1), "image"), "labels": Field("l", "int64", (None,))}
    gallery.decode(payload, Schema(fields))  # so that imports are not measured
    tracemalloc.start()
    try:
        merged = gallery.decode(payload, Schema(fields))[gallery.PAINTED]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert merged[:, 0, 0].tolist() == [*range(1, count + 1), *[0] * (side - count)]
    assert peak < 20 * side**2
