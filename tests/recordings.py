"""Generated recordings whose frames show their own numbers."""

import io

import av
import numpy as np
from PIL import Image

import shardsmith
from tests import support

SIZE = (32, 48)


def frame(number, size=SIZE):
    """The number's bits as eight black or white bars, which survive any codec."""
    bars = np.array([255 * (number >> bit & 1) for bit in range(8)], np.uint8)
    return np.ascontiguousarray(np.broadcast_to(bars[np.arange(size[1]) * 8 // size[1], None], (*size, 3)))


def shown(image):
    """The number that a frame, or its file's bytes, shows."""
    pixels = np.asarray(Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image)
    row = pixels[len(pixels) // 2, :, 1]
    return sum(int(row[(2 * bit + 1) * len(row) // 16] > 127) << bit for bit in range(8))


def label(number):
    return number % 3, 10 * (number % 2)


def write_labels(path, numbers, name="{}", header=""):
    rows = (",".join(map(str, (name.format(number), *label(number)))) + "\n" for number in numbers)
    return support.put(path, (header + "".join(rows)).encode())


def write_frames(folder, numbers, name="{}.jpg", labelled=True, size=SIZE):
    for number in numbers:
        support.put(folder / name.format(number), support.encoded(frame(number, size)))
    if labelled:
        write_labels(folder / "keys.csv", numbers, name)
    return folder


def write_video(path, count, codec="libx264", rotation=0, options=None, **codec_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, {"g": "10", "sc_threshold": "0", **codec_options})
        stream.height, stream.width = SIZE
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame(number), "rgb24")))
        container.mux(stream.encode())
    return path


def shards(dataset, split="train"):
    return shardsmith.read_manifest(dataset).part(split).shards


def stored(dataset, split="train"):
    """A split's records in the manifest's order, read by TensorFlow alone."""
    return support.read_examples([dataset / shard.name for shard in shards(dataset, split)])
