"""The least that checking and writing can cost: python -m benchmarks.bare_loop IN OUT.

On all cores it reads each file, runs the JPEG kernel, takes the three hashes that a record needs, and writes it.
"""

import hashlib
import os
import sys

import google_crc32c
import xxhash

from benchmarks.peers import on_all_cores
from shardsmith.images.jpeg_kernel import KERNEL


def write_shard(images, target):
    digest = xxhash.xxh3_128()
    with open(target, "wb") as shard:
        for path, _ in images:
            with open(path, "rb") as file:
                data = file.read()
            KERNEL.check(data)
            hashlib.sha256(data).digest()
            google_crc32c.value(data)
            digest.update(data)
            shard.write(data)


if __name__ == "__main__":
    folder, output = sys.argv[1:]
    os.makedirs(output)
    on_all_cores(write_shard, folder, output)
