"""Feeds damaged files to the parsers that we wrote: python -m tests.fuzz [--cases N] [--seed N]

Each case must be read or refused with one of our own errors, within a cap on memory and on processor time. A parser
also fails if it refuses every case, or none.
"""

import argparse
import io
import json
import logging
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from beam_pipelines.classification import Classification
from shardsmith import storage
from shardsmith.core.samples import Sample
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import colour_tables, label_map, tables, tfrecord, wire
from shardsmith.readers import describing
from shardsmith.sources.imagenet import labels
from shardsmith.sources.sequences import frame_labels
from shardsmith.storage import archives
from tests import detection_support, mini_imagenet, support

_MORE_BYTES = 512 << 20
_SECONDS = 10
_CASES_FOR_BOTH_VERDICTS = 1000  # a checksum lets about one case in a hundred through
_READS_ANYTHING = "example.bin"  # `inspect` shows any bytes
_LONG_RUN = 30_000  # enough for a quadratic step to pass the cap
_PIECES = (b"", b"\0", b"\xff" * 8, b"9" * 30, b"\r", b"\n", b'"', b",", b" ", b"\\", b"[", b"{", b"<a>", b"-", b"\xfe")


def mutate(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        copied = data[chance.randrange(len(data) + 1) :][: chance.randint(1, 8)]
        piece = chance.choice([chance.choice(_PIECES), chance.randbytes(1), copied])
        if chance.random() < 0.02:
            piece *= _LONG_RUN
        data[start : start + chance.choice([0, 1, len(piece)])] = piece
    return bytes(data[: chance.randrange(len(data) + 1)] if chance.random() < 0.1 else data)


def read_records(path):
    with open(path, "rb") as stream:
        compression = tfrecord.detect_compression(stream.read(tfrecord.PAYLOAD_OFFSET))
        stream.seek(0)
        list(tfrecord.read_records(stream, compression))


def read_archive(path):
    for _, member in archives.list_members(storage.stat(path)):
        if member.size != storage.UNREADABLE:
            storage.read(member)


def need_samples(listed):
    if not [item for item in listed if isinstance(item, Sample)]:
        raise Unusable("empty", "nothing in it was read")


def list_table(path):
    job = Classification(input=path)
    need_samples(item for source in job.find_sources() for item in job.list_source(source))


def list_coco(path):
    folder = path.rpartition("/")[0] + "/images"
    need_samples(detection_support.listing(folder, annotations=path, masks=True))


def parsers():
    """By file name: a sound file, and the function that reads one."""
    example = wire.example({"a": wire.bytes_feature(b"text"), "b": wire.int64_list([1, -2]), "c": wire.float_list([1])})
    length = len(example).to_bytes(8, "little")
    framed = 3 * (length + tfrecord.masked_crc(length) + example + tfrecord.masked_crc(example))
    with tfrecord.compressing(gzipped := io.BytesIO(), "gzip") as stream:
        stream.write(framed)
    members = {"a/one.jpg": b"1" * 300, "long" * 30 + "/two.jpg": b"2" * 600}
    table = 'My labels\n\npath;label;split\nimages/0.jpg;"a, b";train\nimages\\1.jpg;007;val\n'
    rows = [{"path": f"images/{number}.jpg", "label": ["a", "b"]} for number in range(2)]
    outlines = ([[8, 12, 40, 12, 40, 36]], {"size": [48, 64], "counts": "PP3"}, {"size": [4, 4], "counts": [7, 9]})
    document = {
        "images": [{"id": 1, "file_name": "0.jpg", "height": 48, "width": 64}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": 1, "bbox": [8, 12, 32, 24], "segmentation": outline}
            for number, outline in enumerate(2 * outlines)
        ],
    }
    xml = '<?xml version="1.0"?>' + detection_support.voc_xml(detection_support.voc_object())
    return {
        "plain.tfrecord": (framed, read_records),
        "gzip.tfrecord": (gzipped.getvalue(), read_records),
        "example.bin": (example, lambda path: describing.parse(Path(path).read_bytes())),
        "archive.tar": (mini_imagenet.tar_bytes(members).rstrip(b"\0") + bytes(1536), read_archive),
        "archive.zip": (mini_imagenet.zip_bytes(members), read_archive),
        "labels.csv": (table.encode(), list_table),
        "utf16.csv": (table.encode("utf-16"), list_table),
        "labels.jsonl": ("\n".join(map(json.dumps, rows)).encode(), list_table),
        "classes.txt": (b'007\r\n"tench, Tinca"\r\ncat\r\n', tables.read_class_names),
        "frames.csv": (b"frame,left,right\n0.jpg,1,0\n1.jpg,0,1\n", frame_labels.read_labels),
        "colours.csv": (b"name,r,g,b\nsky,0,0,255\nroad,9,9,9\n", colour_tables.read_colour_table),
        "synsets.txt": (b"n01440764 tench, Tinca tinca\nn01443537 goldfish\n", labels.read_synsets),
        "coco.json": (json.dumps(document).encode(), list_coco),
        "voc.xml": (xml.encode(), lambda path: detection_support.read_xml(Path(path).read_bytes())),
        "label_map.pbtxt": (label_map.serialize({"cat": 1, "it's": 2}), label_map.read),
    }


def outcome(read, path):
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        read(str(path))
    except (ShardsmithError, Unusable):
        return "refused"
    except Exception as error:
        print(f"{path.name}: {error!r:.200} on {path.read_bytes()!r:.600}", file=sys.stderr)
        return "failed"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def give_up(*_):
    raise RuntimeError(f"over {_SECONDS} s")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--cases", type=int, default=10_000, help="for each parser")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGPROF, give_up)

    failures = 0
    print("| File | Read | Refused | Anything else |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for number in range(2):
            support.put(Path(folder, "images", f"{number}.jpg"), support.encoded(support.picture(number)))
        for name, (original, read) in parsers().items():
            path, chance, counts = Path(folder, name), random.Random(f"{options.seed}{name}"), Counter()
            path.write_bytes(original)
            read(str(path))
            limit = psutil.Process().memory_info().vms + _MORE_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
            for _ in range(options.cases):
                path.write_bytes(mutate(original, chance))
                counts[outcome(read, path)] += 1
            print(f"| {name} | {counts['read']:,} | {counts['refused']:,} | {counts['failed']:,} |", flush=True)
            failures += counts["failed"]
            one_sided = not counts["read"] or (not counts["refused"] and name != _READS_ANYTHING)
            if one_sided and options.cases >= _CASES_FOR_BOTH_VERDICTS:
                print(f"{name}: every case had the same verdict, so little was tested", file=sys.stderr)
                failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
