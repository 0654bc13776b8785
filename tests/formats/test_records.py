import gzip
import io
import random
import struct
import tracemalloc
import zlib

import pytest
import tensorflow as tf

from shardsmith.formats import tfrecord
from shardsmith.formats.tfrecord import DamagedRecord

PAYLOADS = [b"abc", b"", random.Random(0).randbytes(200_000), b"\0" * 300_000, b"last"]
SMALL = [b"abc", b"", b"a longer record"]
every_compression = pytest.mark.parametrize("compression", tfrecord.COMPRESSIONS)
compressed = pytest.mark.parametrize("compression", ["gzip", "zlib"])


def head(size):
    return struct.pack("<Q", size) + tfrecord.masked_crc(struct.pack("<Q", size))


def framed(payloads):
    return b"".join(head(len(payload)) + payload + tfrecord.masked_crc(payload) for payload in payloads)


def packed(data, compression, step=70_000):
    if compression == "none":
        return data
    with tfrecord.compressing(file := io.BytesIO(), compression) as stream:
        for start in range(0, len(data), step):
            stream.write(data[start : start + step])
    return file.getvalue()


def read(data, compression="none"):
    """The payloads up to the first fault, and that fault."""
    payloads = []
    try:
        for payload in tfrecord.read_records(io.BytesIO(data), compression):
            payloads.append(payload)
    except DamagedRecord as damage:
        assert damage.index == len(payloads)
        return payloads, str(damage)
    return payloads, None


def tensorflows_name(compression):
    return compression.upper().replace("NONE", "")


def test_the_golden_frame():
    assert framed([b"abc"]) == bytes.fromhex("0300000000000000 b099490e 616263 6e57f121")


@every_compression
@pytest.mark.parametrize("payloads", [PAYLOADS, []], ids=["records", "empty"])
def test_we_read_tensorflows_files_and_it_reads_ours(tmp_path, compression, payloads):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), tensorflows_name(compression)) as writer:
        for payload in payloads:
            writer.write(payload)
    theirs, ours = (tmp_path / "theirs").read_bytes(), packed(framed(payloads), compression)
    (tmp_path / "ours").write_bytes(ours)

    assert read(theirs, compression) == (payloads, None)
    dataset = tf.data.TFRecordDataset(str(tmp_path / "ours"), tensorflows_name(compression))
    assert list(dataset.as_numpy_iterator()) == payloads
    for data in (ours, theirs):
        assert tfrecord.detect_compression(data[:12]) == compression
        assert tfrecord.starts_with_record(io.BytesIO(data), compression)


@pytest.mark.parametrize(("compression", "library"), [("gzip", gzip), ("zlib", zlib)])
def test_compression_is_standard_at_every_level(compression, library):
    data = framed(PAYLOADS)
    assert library.decompress(packed(data, compression)) == data
    assert len(packed(data, compression)) < len(data) / 2
    for level in (0, 1, 5, 9):
        theirs = library.compress(data, level)
        assert read(theirs, tfrecord.detect_compression(theirs)) == (PAYLOADS, None)


def test_gzip_files_can_be_joined_even_inside_a_record():
    data = framed(PAYLOADS)
    assert read(gzip.compress(data[:100]) + gzip.compress(b"") + gzip.compress(data[100:]), "gzip") == (PAYLOADS, None)


@pytest.mark.parametrize("size", [0x9C78, 0x8B1F, 0x088B1F])
def test_a_plain_file_whose_length_looks_like_a_compression_header(size):
    assert tfrecord.detect_compression(head(size)) == "none"


@pytest.mark.parametrize(
    "data", [b"x", b"hello, world, and more", gzip.compress(b"hello, world"), b"x^ no zlib at all"]
)
def test_other_files_are_told_from_records(data):
    assert not tfrecord.starts_with_record(io.BytesIO(data), tfrecord.detect_compression(data))


def test_every_flipped_bit_is_blamed_on_its_record():
    data = framed(SMALL)
    owners = [index for index, payload in enumerate(SMALL) for _ in range(len(payload) + 16)]
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        payloads, fault = read(damaged)
        assert payloads == SMALL[: owners[bit // 8]]
        assert "checksum" in fault


@every_compression
def test_every_cut_is_noticed_unless_it_falls_between_plain_records(compression):
    data = packed(framed(SMALL), compression)
    assert read(data, compression) == (SMALL, None)
    unnoticed = []
    for size in range(1, len(data)):
        payloads, fault = read(data[:size], compression)
        assert payloads == SMALL[: len(payloads)]
        unnoticed += [] if fault else [size]
    assert unnoticed == ([19, 35] if compression == "none" else [])


@compressed
def test_records_before_damage_to_the_stream_are_read(compression):
    data = bytearray(packed(framed(SMALL), compression))
    data[-1] ^= 1
    payloads, fault = read(data, compression)
    assert payloads == SMALL
    assert "compressed stream is damaged" in fault


@every_compression
@pytest.mark.parametrize("tail", [b"\n", b"\0" * 64, b"some text that was added"])
def test_bytes_after_the_end_are_damage(compression, tail):
    payloads, fault = read(packed(framed(SMALL), compression) + tail, compression)
    assert payloads == SMALL
    assert fault


@pytest.mark.parametrize(("written", "assumed"), [("gzip", "none"), ("none", "zlib"), ("zlib", "gzip")])
def test_the_wrong_compression_is_damage(written, assumed):
    payloads, fault = read(packed(framed(SMALL), written), assumed)
    assert not payloads
    assert fault


@pytest.mark.parametrize("size", [2**31, 2**40, 2**64 - 1])
def test_a_gigantic_length_is_refused_before_any_of_it_is_read(size):
    stream = io.BytesIO(head(size) + bytes(1000))
    with pytest.raises(DamagedRecord, match=f"claims to be {size:,} bytes"):
        next(tfrecord.read_records(stream))
    assert stream.tell() == 12


@every_compression
def test_a_false_length_below_the_limit_is_not_allocated(tmp_path, compression):
    (tmp_path / "file").write_bytes(packed(head(2**31 - 1) + bytes(1000), compression))
    tracemalloc.start()
    try:
        with open(tmp_path / "file", "rb") as stream, pytest.raises(DamagedRecord, match="ends inside"):
            next(tfrecord.read_records(stream, compression))
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_a_stream_that_gives_a_few_bytes_at_a_time():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 5))

    for compression in tfrecord.COMPRESSIONS:
        assert list(tfrecord.read_records(Trickle(packed(framed(SMALL), compression)), compression)) == SMALL


@every_compression
def test_a_mangled_file_never_yields_a_wrong_record(compression):
    chance = random.Random(0)
    faults, lengths = 0, set()
    for _ in range(2000):
        data = bytearray(packed(framed(SMALL), compression))
        start = chance.randrange(len(data))
        data[start : start + chance.randint(0, 6)] = chance.randbytes(chance.randint(1, 6))
        payloads, fault = read(bytes(data), tfrecord.detect_compression(bytes(data)))
        assert payloads == (SMALL[: len(payloads)] if fault else SMALL)
        faults += fault is not None
        lengths.add(len(payloads))
    assert faults > 1900
    assert lengths == {0, 1, 2, 3}  # what lies before the damage is still read
