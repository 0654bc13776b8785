"""Whatever is kept or converted must give, in TensorFlow, the picture that went in."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from shardsmith.errors import Unusable
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import prepare_image
from tests.support import encoded, picture

RGB = picture(1)
GREY = np.asarray(Image.fromarray(RGB).convert("L"))
JPEG, PNG = encoded(RGB, quality=95, subsampling=0), encoded(RGB, "PNG")


def prepared(data, **options):
    return prepare_image(data, ImageOptions(**options))


def seen_by_tensorflow(image):
    if image.format == "RAW":
        return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)
    assert image.data[:2] == {"JPEG": b"\xff\xd8", "PNG": b"\x89P"}[image.format]
    pixels = tf.io.decode_image(image.data, channels=3).numpy()
    assert pixels.shape == (image.height, image.width, 3)
    return pixels


def distance(image, expected):
    expected = np.asarray(expected, int)
    return np.abs(seen_by_tensorflow(image) - expected.reshape(*expected.shape[:2], -1)).mean()


def sixteen_bits(extension, pixels):
    return cv2.imencode(extension, (pixels[..., ::-1] if pixels.ndim == 3 else pixels).astype(np.uint16) * 257)[
        1
    ].tobytes()


PALETTE = Image.fromarray(RGB).quantize(64)
WITH_ALPHA = np.dstack([RGB, np.full(RGB.shape[:2], 200, np.uint8)])
KEPT = {
    "baseline": (JPEG, RGB),
    "grey": (encoded(GREY, quality=95), GREY),
    "progressive": (encoded(RGB, quality=95, subsampling=0, progressive=True), RGB),
    "bytes after the end": (JPEG + b"trailer" * 20, RGB),
    "png": (PNG, RGB),
    "palette png": (encoded(PALETTE, "PNG"), PALETTE.convert("RGB")),
    "alpha png": (encoded(WITH_ALPHA, "PNG"), RGB),
    "grey alpha png": (encoded(Image.fromarray(GREY).convert("LA"), "PNG"), GREY),
    "16-bit png": (sixteen_bits(".png", RGB), RGB),
    "16-bit grey png": (sixteen_bits(".png", GREY), GREY),
}
CONVERTED = {
    "cmyk": (encoded(Image.fromarray(RGB).convert("CMYK"), quality=98), RGB, "JPEG"),
    "lossy webp": (encoded(RGB, "WEBP", quality=100), RGB, "JPEG"),
    "lossless webp": (encoded(WITH_ALPHA, "WEBP", lossless=True), RGB, "PNG"),
    "avif": (encoded(RGB, "AVIF", quality=100, subsampling="4:4:4"), RGB, "JPEG"),
    "bmp": (encoded(RGB, "BMP"), RGB, "PNG"),
    "palette bmp": (encoded(PALETTE, "BMP"), PALETTE.convert("RGB"), "PNG"),
    "gif": (
        encoded(PALETTE, "GIF", save_all=True, append_images=[Image.fromarray(GREY)]),
        PALETTE.convert("RGB"),
        "PNG",
    ),
    "tiff": (encoded(RGB, "TIFF", compression="tiff_lzw"), RGB, "PNG"),
    "16-bit tiff": (sixteen_bits(".tiff", RGB), RGB, "PNG"),
    "16-bit grey tiff": (sixteen_bits(".tiff", GREY), GREY, "PNG"),
    "float tiff": (encoded(GREY.astype(np.float32) / 255, "TIFF"), GREY, "PNG"),
}


@pytest.mark.parametrize("check", ["full", "header"])
@pytest.mark.parametrize("name", KEPT)
def test_good_files_are_kept_untouched(name, check):
    data, expected = KEPT[name]
    image = prepared(data, check=check)
    assert (image.data, image.repairs) == (data, ())
    assert distance(image, expected) < 3


@pytest.mark.parametrize("check", ["full", "header"])
@pytest.mark.parametrize("name", CONVERTED)
def test_other_files_are_converted_and_logged(name, check):
    data, expected, format = CONVERTED[name]
    image = prepared(data, check=check)
    assert image.format == format
    reasons = {"cmyk": ["cmyk"], "gif": ["format", "first_picture"]}.get(name, ["format"])
    assert [repair.reason for repair in image.repairs] == reasons
    assert distance(image, expected) <= (0 if format == "PNG" else 4)


@pytest.mark.parametrize("encoding", ["jpeg", "png", "raw"])
@pytest.mark.parametrize("name", [*KEPT, *CONVERTED])
def test_every_file_takes_every_encoding(name, encoding):
    data, expected, *_ = (KEPT | CONVERTED)[name]
    image = prepared(data, encoding=encoding)
    assert image.format == encoding.upper()
    assert distance(image, expected) < 4


def test_jpegs_are_encoded_again_only_for_a_stated_quality():
    assert prepared(JPEG, encoding="jpeg").data == JPEG
    assert len(prepared(JPEG, encoding="jpeg", quality=30).data) < len(JPEG) / 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"JPEG": {"quality": 98, "subsampling": 0}, "WEBP": {"lossless": True}, "AVIF": {"quality": 100}}
    data = encoded(RGB, format, exif=exif, **options.get(format, {}))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))

    applied = prepared(data)
    assert distance(applied, upright) < 3
    assert ("exif_orientation" in [repair.reason for repair in applied.repairs]) == (orientation != 1)
    assert distance(prepared(data, apply_exif=False), RGB) < 4
    assert prepared(applied.data).data == applied.data  # the tag is gone, so nobody turns it twice


def test_max_side_shrinks_but_never_enlarges():
    large = picture(2, 400, 1000)
    image = prepared(encoded(large, quality=95), max_side=100)
    assert distance(image, Image.fromarray(large).resize((100, 40), Image.Resampling.BOX)) < 3
    assert prepared(JPEG, max_side=100).data == JPEG


@pytest.mark.parametrize(("height", "width"), [(400, 1000), (1000, 400), (20, 30)])
def test_size_crops_the_centre(height, width):
    source = picture(3, height, width)
    image = prepared(encoded(source, quality=98, subsampling=0), size=(40, 60), encoding="raw")
    assert distance(image, ImageOps.fit(Image.fromarray(source), (60, 40), Image.Resampling.BILINEAR)) < 3


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def jpeg_claiming(width, height):
    size = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:size] + struct.pack(">HH", height, width) + JPEG[size + 4 :]


def cut(format):
    data = encoded(picture(4, 200, 200), format)
    return data[: len(data) // 2]


@pytest.mark.parametrize(
    ("data", "reasons"),
    [
        (b"", "empty"),
        (b"<html>404 Not Found</html>", "not_an_image"),
        (b"\0\0\0\x18ftypheic" + bytes(64), "damaged"),
        (JPEG[:100], "truncated"),
        (JPEG[:-2], "truncated"),
        (cut("JPEG") + b"\xff\xd9", "damaged"),
        (PNG[:-12], "truncated"),
        (PNG[:200] + bytes(50) + PNG[250:], "damaged"),
        (png_claiming(64, 4800), "damaged"),
        (png_claiming(0, 0), "damaged"),
        (png_claiming(60000, 60000), "oversized"),
        (jpeg_claiming(60000, 60000), "oversized"),
        (encoded(RGB, "BMP")[:18] + struct.pack("<ii", 60000, 60000) + encoded(RGB, "BMP")[26:], "oversized"),
        (encoded(GREY.astype(np.float32), "TIFF"), "unsupported"),
        *((cut(format), "truncated damaged") for format in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_rejected_with_a_reason(data, reasons):
    with pytest.raises(Unusable) as rejection:
        prepared(data)
    assert rejection.value.reason in reasons.split()


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.integers(1, 4)):
        data[chance.integers(len(data) if chance.random() < 0.5 else min(len(data), 220))] = chance.integers(256)
    return bytes(data)


def mutated_under_its_checksums(png, chance):
    """Any other change to a PNG is caught by a checksum, and never reaches the decoder."""
    chunks, position = {}, 8
    while position < len(png):
        length, kind = struct.unpack_from(">I4s", png, position)
        chunks[kind] = chunks.get(kind, b"") + png[position + 8 : position + 8 + length]
        position += 12 + length
    if chance.random() < 0.3:
        chunks[b"IHDR"] = mutated(chunks[b"IHDR"], chance)
    else:
        chunks[b"IDAT"] = zlib.compress(mutated(zlib.decompress(chunks[b"IDAT"]), chance), 1)
    framed = (
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) for kind, body in chunks.items()
    )
    return png[:8] + b"".join(framed)


@pytest.mark.parametrize("name", [*KEPT, *CONVERTED])
def test_a_mutated_file_is_rejected_or_decodes_in_tensorflow(name):
    original = (KEPT | CONVERTED)[name][0]
    chance, accepted = np.random.default_rng(0), 0
    for turn in range(60):
        mutate = mutated_under_its_checksums if name.endswith("png") and turn % 2 else mutated
        data = mutate(original, chance)
        try:
            image = prepared(data, max_pixels=1_000_000)
        except Unusable:
            continue
        seen_by_tensorflow(image)
        accepted += data != original
    assert 5 <= accepted < 58


def test_png_suite(real_data):
    paths = sorted((real_data / "pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path in paths:
        data = path.read_bytes()
        assert (prepared(data, apply_exif=False).data == data) == (path.name != "tm3n3p02.png")  # drawn in alpha
        expected = tf.io.decode_png(data, channels=3)
        assert distance(prepared(data, encoding="raw", apply_exif=False, background="none"), expected) == 0, path


def test_real_orientations(real_data):
    paths = sorted((real_data / "exif").glob("*.jpg"))
    assert len(paths) == 16
    for path in paths:
        assert distance(prepared(path.read_bytes()), ImageOps.exif_transpose(Image.open(path))) < 3, path
