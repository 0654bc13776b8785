"""The least that each job can do: python -m benchmarks.floor_baselines WAY IN OUT.

Each decodes every input on all cores and writes as many bytes as the job does. There is no framing,
checksum, hash, annotation, augmentation or report.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import simplejpeg

_FILES = 16


def photo(path):
    data = Path(path).read_bytes()
    simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    yield data


def glow(path):
    import pyspng

    yield pyspng.load(Path(path).read_bytes()).tobytes()


def paired(path):
    import OpenEXR

    pixels = OpenEXR.File(path).channels()["RGB"].pixels
    yield np.ascontiguousarray(pixels[:, :, 0]) if Path(path).parent.name == "depth" else pixels


def segmentation(path):
    from isal import isal_zlib
    from PIL import Image

    if path.endswith(".png"):
        yield isal_zlib.compress(np.asarray(Image.open(path), np.int32))
    else:
        yield isal_zlib.compress(simplejpeg.decode_jpeg(Path(path).read_bytes()).astype(np.float32))


def ssd(path, example=bytes(300 * 300 * 3 * 4 + 8732 * 5 * 4)):
    simplejpeg.decode_jpeg(Path(path).read_bytes(), fastdct=True)
    yield example


def video(path):
    import av

    with av.open(path) as container:
        for frame in container.decode(video=0):
            yield simplejpeg.encode_jpeg(frame.to_ndarray(format="rgb24"), 95, fastdct=False)


def write(convert, paths, target):
    with open(target, "wb") as file:
        for path in paths:
            file.writelines(convert(path))


def main(way, folder, output):
    convert = {function.__name__: function for function in (photo, glow, paired, segmentation, ssd, video)}[way]
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
    os.makedirs(output)
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(write, [(convert, paths[index::_FILES], f"{output}/{index}") for index in range(_FILES)], 1)
        pool.close()
        pool.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
