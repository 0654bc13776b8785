"""A pool that decodes, cuts, encodes, checksums and writes: python -m benchmarks.rasters_baseline WAY IN OUT.

It uses Shardsmith's codecs and waits for the disk as Shardsmith does, but makes no Example, digest or report.
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
import google_crc32c
import numpy as np
import simplejpeg
import tifffile

from benchmarks.rasters import OVERLAP, TILE


def places(height, width):
    def starts(length):
        return [*range(0, length - TILE, TILE - OVERLAP), length - TILE]

    return [np.s_[top : top + TILE, left : left + TILE] for top in starts(height) for left in starts(width)]


def payloads(way, path):
    if way == "tensors":
        yield tifffile.imread(path, maxworkers=1).tobytes()
        return
    image = simplejpeg.decode_jpeg(path.read_bytes()) if way == "tiles" else tifffile.imread(path, maxworkers=1)
    mask = cv2.imread(str(path.parent.parent / "masks" / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
    for place in places(*mask.shape):
        tile = np.ascontiguousarray(image[place])
        yield simplejpeg.encode_jpeg(tile, 95, "RGB", "444", fastdct=False) if way == "tiles" else tile.tobytes()
        yield cv2.imencode(".png", mask[place])[1].tobytes()


def write(way, paths, target):
    with open(target, "wb") as file:
        for path in paths:
            for payload in payloads(way, path):
                file.write(payload)
                file.write(google_crc32c.value(payload).to_bytes(4))
        file.flush()
        os.fsync(file.fileno())


if __name__ == "__main__":
    way, folder, output = sys.argv[1:]
    os.makedirs(output)
    paths, cores = sorted(Path(folder, "field" if way == "tensors" else "images").iterdir()), os.cpu_count()
    with Pool(cores) as pool:
        pool.starmap(write, [(way, paths[number::cores], f"{output}/{number}") for number in range(cores)])
