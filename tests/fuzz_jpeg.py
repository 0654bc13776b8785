"""Feeds mutated JPEGs to the kernel under AddressSanitizer and UBSan: python -m tests.fuzz_jpeg [--cases N] [--seed N]

Whatever it vouches for must pass strict libjpeg with the same pixels, and TensorFlow. Its headers must be those
that Python reads, its digests hashlib's, and its signatures NumPy's, of random pixels too. It needs Linux and GCC.
"""

import argparse
import ctypes
import functools
import hashlib
import io
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import simplejpeg
from PIL import Image

from shardsmith.common.threads import batched
from shardsmith.errors import Unusable
from shardsmith.images import jpeg, jpeg_kernel, likeness
from shardsmith.images.header import Header

_BATCH = 1000
_SANITIZERS = ("-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_TELLING_BYTES = (0, 1, 2, 3, 4, 8, 15, 16, 0x11, 0x12, 0x21, 0x22, 0x41, 63, 64, 0x7F, 0x80, 0xF0, 0xFF, *b"RGB")


def picture(height, width, grain=30, seed=0):
    chance = np.random.default_rng(seed)
    smooth = np.asarray(Image.fromarray(chance.integers(0, 256, (4, 5, 3), np.uint8)).resize((width, height)))
    return np.clip(smooth + chance.normal(0, grain, smooth.shape), 0, 255).astype(np.uint8)


def saved(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


@functools.cache
def usual_files():
    """Returns, by name, files of every kind that the kernel must vouch for."""
    photo = picture(75, 100)
    squares = np.kron(np.indices((9, 12)).sum(0) % 2 * 255, np.ones((8, 8))).astype(np.uint8)
    return {
        "4:4:4": saved(photo, subsampling=0),
        "4:2:2": saved(photo, subsampling=1),
        "4:2:0": saved(photo, quality=90),
        "4:4:0": simplejpeg.encode_jpeg(photo, 85, colorsubsampling="440"),
        "grey": saved(photo[..., 0], quality=90),
        "grey, with factors of 2": saved(photo[..., 0], quality=90, subsampling=2),
        "own tables": saved(photo, quality=93, optimize=True),
        "full blocks and long codes": saved(picture(41, 49, grain=200), quality=100, subsampling=0),
        "long runs of zeros": saved(picture(75, 100, grain=60), qtables=[[255] * 63 + [1]]),
        "the largest differences": saved(squares, quality=100),
        "flat": saved(np.full((640, 600, 3), 90, np.uint8)),
        "two bits a block": saved(np.full((640, 600), 128, np.uint8), optimize=True),
        "16-bit quantisation": saved(photo, qtables=[[300] * 64]),
        "one block": saved(picture(8, 8)),
        "short restart intervals": saved(photo, restart_marker_blocks=3),
        "long restart intervals": saved(picture(40, 200), quality=95, restart_marker_rows=1),
        "metadata": saved(photo, icc_profile=b"profile", comment="a comment", exif=b"Exif\0\0II*\0"),
        "a trailer": saved(photo) + b"\xff\xd8 what phones append",
    }


@functools.cache
def unusual_files():
    """Returns, by name, good files that the kernel must leave to libjpeg."""
    photo = picture(75, 100)
    return {
        "progressive": saved(photo, progressive=True),
        "RGB": saved(photo, keep_rgb=True),
        "CMYK": simplejpeg.encode_jpeg(np.dstack([photo, photo[..., 0]]), colorspace="CMYK"),
        "4:1:1": simplejpeg.encode_jpeg(photo, colorsubsampling="411"),
        "tiny": saved(picture(3, 3)),
    }


def split(data):
    """Returns the segments of an intact file's header, and the rest of it."""
    segments, position = [], 2
    while not segments or segments[-1][1] != 0xDA:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        segments.append(bytearray(data[position:end]))
        position = end
    return segments, bytearray(data[position:])


def _change_byte(data, position, chance):
    flipped, nudged = data[position] ^ 1 << chance.randrange(8), (data[position] + chance.choice((-1, 1))) % 256
    data[position] = chance.choice((flipped, nudged, chance.choice(_TELLING_BYTES), chance.randrange(256)))


def _new_segment(chance):
    def few(count):
        return bytes(chance.choices((0, 1, 1, 2), k=count))

    marker, body = chance.choice(
        [
            (0xE0, b"JFIF\0" + few(9)),
            (0xE2, b"ICC_PROFILE\0" + few(3)),
            (0xEE, b"Adobe" + few(7)),
            (0xDD, bytes([0, chance.randrange(40)])),
            (chance.randrange(0xC0, 0x100), chance.randbytes(chance.randrange(20))),
        ]
    )
    return bytearray(segment(marker, body[: chance.randrange(len(body) + 1)] if chance.random() < 0.2 else body))


def _mutate_header(segments, chance):
    index, kind = chance.randrange(len(segments)), chance.random()
    chosen = segments[index]
    if kind < 0.6:  # mostly near a segment's start, where its structure is
        _change_byte(chosen, chance.randrange(min(len(chosen), chance.choice((22, 999)))), chance)
    elif kind < 0.7:
        body = chosen[4 : 4 + chance.randrange(len(chosen))] + chance.randbytes(chance.randrange(3))
        segments[index] = bytearray(segment(chosen[1], body))
    elif kind < 0.77:
        del segments[index]
    elif kind < 0.85:
        segments.insert(chance.randrange(len(segments)), chosen.copy())
    else:
        segments.insert(index, _new_segment(chance))


def _mutate_scan(scan, chance):
    if not scan:
        return
    position = chance.randrange(len(scan))
    if chance.random() < 0.3:  # at a marker or a stuffed byte, or just before the end
        near = chance.choice((scan.find(0xFF, position), len(scan) - 3))
        position = min(max(near + chance.randint(-1, 1), 0), len(scan) - 1)
    if chance.random() < 0.6:
        _change_byte(scan, position, chance)
    else:
        count = chance.choice((1, 2, 8, 300, 3000))
        copied = scan[chance.randrange(len(scan)) :][:count]
        piece = chance.choice((b"", bytes(count), b"\xff\0" * count, b"\xff", chance.randbytes(count), copied))
        scan[position : position + chance.choice((0, count, len(piece)))] = piece


def mutated_files(count, seed, originals=()):
    """Yields the part that was changed, and the file."""
    chance, originals = random.Random(seed), originals or [*usual_files().values(), *unusual_files().values()]
    for _ in range(count):
        segments, scan = split(chance.choice(originals))
        part = chance.choice(("header", "scan"))
        for _ in range(chance.choice((1, 1, 2, 3))):
            _mutate_header(segments, chance) if part == "header" else _mutate_scan(scan, chance)
        data = b"".join([b"\xff\xd8", *segments, scan])
        if chance.random() < 0.03:
            part, data = "cut", data[: chance.randrange(chance.choice((700, len(data))))]
        yield part, data


def pixels_to_sign(count, seed):
    """Yields pixels and their image's size, at the bounds of the kernel's buffers and of its integers too."""
    chance = np.random.default_rng(seed)
    bounds = [(8, 8), (8, 2000), (8, 2001), (9, 1777), (8, 666), (8, 667), (63, 254), (63, 5000), (126, 127), (73, 73)]
    for _ in range(count):
        sides = chance.permutation(chance.choice(bounds)) if chance.random() < 0.2 else chance.integers(8, 200, 2)
        shape = (*sides.tolist(), int(chance.choice((1, 3))))
        down, across = (np.linspace(0, np.pi * chance.integers(16), side) for side in sides)
        wave = np.outer(np.cos(down), np.cos(across))[..., None]
        level, swing, grain = chance.choice((0, 128, 255)), chance.choice((0, 2, 60, 1e6)), chance.choice((0, 1, 99))
        pixels = (level + swing * wave + grain * chance.standard_normal(shape)).clip(0, 255).astype(np.uint8)
        reduction = chance.choice((1, 2, 3, 4, 8))
        yield pixels, tuple((sides * reduction - chance.integers(reduction, size=2)).tolist())


def signature_without_kernel(pixels, size):
    with mock.patch.object(jpeg_kernel, "KERNEL", None):
        return likeness.signature(pixels, size)


def inspect(files):
    return jpeg_kernel.inspect(files, 0, 1 << 16, 1 << 32)


def libjpeg_luma(data):
    try:
        return simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError:
        return None


def objection(data, found):
    """Returns why the kernel should not have given this answer, if there is a reason."""
    import tensorflow as tf

    rows, columns, luma = found
    if (right := libjpeg_luma(data)) is None:
        return "libjpeg refuses it"
    if right.shape != (rows, columns, 1) or right.tobytes() != luma:
        return "libjpeg gives other pixels"
    try:
        tf.io.decode_jpeg(data, channels=3, ratio=8)
    except tf.errors.InvalidArgumentError:
        return "TensorFlow refuses it"
    return ""


def header_objection(data, found):
    """Returns why the kernel's header is not the one that Python reads, if it is not."""
    height, width, components = found
    with mock.patch.object(jpeg_kernel, "KERNEL", None):
        try:
            right = jpeg.read_header(data)
        except Unusable as fault:
            return f"Python refuses its header: {fault}"
    return "" if right == Header("JPEG", height, width, 1, True, components == 1) else f"its header is {right}"


def inspection_objection(data, inspected, found, header):
    """Returns why the one call's answer is wrong, given the verdict and the header that have been judged."""
    if not (found and header):
        return "only the one call vouches for it"
    luma = np.frombuffer(found[2], np.uint8).reshape(*found[:2], 1)
    right = *header, np.ptp(luma), signature_without_kernel(luma, header[:2]), hashlib.sha256(data).hexdigest()
    return "" if inspected == right else f"the one call gives {inspected}"


def _objection_to_any(data, found, header, digest, inspected):
    return (
        (found and objection(data, found))
        or (header and header_objection(data, header))
        or (digest != hashlib.sha256(data).hexdigest() and "its SHA-256 is wrong")
        or (inspected and inspection_objection(data, inspected, found, header))
    )


def _sign_sanitized(binary, seed):
    """Says of each of some pictures whether its signature is NumPy's."""
    with mock.patch.object(jpeg_kernel, "KERNEL", jpeg_kernel.load_kernel(binary)):
        cases = pixels_to_sign(_BATCH // 20, seed)
        return [likeness.signature(*case) == signature_without_kernel(*case) for case in cases]


def _check_sanitized(binary, files):
    """Gives each file's verdict, header and SHA-256, and what the one call says of it."""
    kernel, runtime = jpeg_kernel.load_kernel(binary), ctypes.CDLL(None)

    def poison(verb):
        # Python keeps a zero after each string of bytes, which would hide a read of one byte too many.
        for data in files:
            end = ctypes.cast(data, ctypes.c_void_p).value + len(data)
            runtime[f"__asan_{verb}_memory_region"](ctypes.c_void_p(end), ctypes.c_size_t(len(data) > 1))

    poison("poison")
    with mock.patch.object(jpeg_kernel, "KERNEL", kernel):
        digests = [each for some in batched(files, 7) for each in jpeg_kernel.sha256_of_each(some)]
        inspected = [each for some in batched(files, 7) for each in inspect(some)]
    answers = list(zip(map(kernel.check, files), map(kernel.header, files), digests, inspected, strict=True))
    poison("unpoison")
    return answers


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases, vouched, wrong = Counter(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        binary = jpeg_kernel.compile_kernel(Path(folder), _SANITIZERS)
        runtime = subprocess.check_output([os.environ.get("CC", "cc"), "-print-file-name=libasan.so"], text=True)
        # Only the child runs under the sanitizers. A fault ends it with a report, and this process with an error.
        os.environ.update(LD_PRELOAD=runtime.strip(), ASAN_OPTIONS="detect_leaks=0", PYTHONMALLOC="malloc")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            child.submit(int).result()
            del os.environ["LD_PRELOAD"]
            for first in range(0, options.cases, _BATCH):
                batch = list(mutated_files(min(_BATCH, options.cases - first), f"{options.seed} {first}"))
                answers = child.submit(_check_sanitized, binary, [data for _, data in batch]).result()
                for number, ((part, data), answer) in enumerate(zip(batch, answers, strict=True), first):
                    cases[part] += 1
                    vouched[part] += bool(answer[0])
                    if reason := _objection_to_any(data, *answer):
                        wrong[part] += 1
                        print(f"Case {number}: {reason}: {data[:700].hex()}", file=sys.stderr)
                agree = child.submit(_sign_sanitized, binary, [options.seed, first]).result()
                for counts, more in ((cases, len(agree)), (vouched, len(agree)), (wrong, agree.count(False))):
                    counts["pixels to sign"] += more
    print("| Changed | Files | Vouched for | Wrongly |\n|---|---|---|---|")
    for part in sorted(cases):
        print(f"| {part} | {cases[part]:,} | {vouched[part]:,} | {wrong[part]:,} |")
    return wrong.total() > 0


if __name__ == "__main__":
    sys.exit(main())
