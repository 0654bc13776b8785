"""Files from phones, microscopes, satellites and renderers give the picture that a viewer shows, or the true reason."""

import io
import struct

import cv2
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from shardsmith.errors import Unusable
from shardsmith.images import flatness, planes, signs
from tests.images.test_images import GREY, RGB, distance, prepared, seen_by_tensorflow
from tests.pixel_support import exr
from tests.support import encoded, picture


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def opencv(extension, values):
    ordered = values[..., [2, 1, 0, 3][: values.shape[2]]] if values.ndim == 3 else values
    return cv2.imencode(extension, np.ascontiguousarray(ordered))[1].tobytes()


def reasons(image):
    return [repair.reason for repair in image.repairs]


def rejection(data, **options):
    with pytest.raises(Unusable) as raised:
        prepared(data, **options)
    return raised.value


def widened(pixels, bits=12):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


DEEP = {
    "grey png": (GREY, lambda values: opencv(".png", values)),
    "rgb png": (RGB, lambda values: opencv(".png", values)),
    "rgba png": (RGB, lambda values: opencv(".png", np.dstack([values, np.full(GREY.shape, 65535, np.uint16)]))),
    "pgm": (GREY, lambda values: opencv(".pgm", values)),
    "big-endian tiff": (GREY, lambda values: tiff(values, byteorder=">")),
    "signed tiff": (GREY, lambda values: tiff(values.astype(np.int16))),
    "32-bit tiff": (GREY, lambda values: tiff(values.astype(np.int32))),
    "lzw rgb tiff": (RGB, lambda values: opencv(".tiff", values)),
    "planar tiff": (RGB, lambda values: tiff(np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate")),
    "three grey bands": (RGB, lambda values: tiff(values, photometric="minisblack", planarconfig="contig")),
}


@pytest.mark.parametrize("check", ["full", "header"])
@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("name", DEEP)
def test_a_sensors_range_is_noticed_and_scaled_as_asked(name, bits, check):
    expected, write = DEEP[name]
    data = write(widened(expected, bits))
    assert prepared(data, check=check).source.signs == (signs.USED_BITS[bits],)
    image = prepared(data, check=check, pixel_range=(0, 2**bits - 1))
    assert (distance(image, expected), image.source.signs, reasons(image)[-1]) == (0, (), "range")


def test_the_whole_range_keeps_a_dark_png_untouched():
    data = opencv(".png", widened(GREY))
    image = prepared(data, pixel_range=(0, 65535))
    assert (image.data, image.repairs, image.source.signs) == (data, (), ())
    assert prepared(eight := opencv(".png", GREY), pixel_range=(0, 4095)).data == eight


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_measurements_need_a_range(dtype):
    data = tiff(np.array([[-1000, -200, 0, 310, 3000]], dtype))
    assert "from -1000 to 3000" in rejection(data).detail and "--pixel_range" in rejection(data).detail
    windowed = prepared(data, pixel_range=(-200, 310))
    assert seen_by_tensorflow(windowed)[0, :, 0].tolist() == [0, 0, 100, 255, 255]
    assert "clipped" in windowed.repairs[-1].detail
    assert seen_by_tensorflow(prepared(data, pixel_range="each"))[0, :, 0].tolist() == [0, 51, 64, 84, 255]


def test_missing_values_are_black_and_logged():
    image = prepared(tiff(np.array([[np.nan, 0.2, np.inf]], np.float32)))
    assert (seen_by_tensorflow(image)[0, :, 0].tolist(), reasons(image)) == ([0, 51, 255], ["format", "not_finite"])


def test_tiffs_that_say_how_they_are_shown():
    assert distance(prepared(tiff(~widened(GREY, 16), photometric="miniswhite")), GREY) == 0
    assert distance(prepared(tiff((RGB / 255).astype(np.float32), photometric="rgb")), RGB) == 0
    packed = tiff(np.array([[0x00, 0x08, 0x00, 0xFF, 0xF4, 0x00]], np.uint8))  # 0, 0x800, 0xFFF and 0x400
    with tifffile.TiffFile(buffer := io.BytesIO(packed)) as file:
        for tag, value in (("BitsPerSample", 12), ("ImageWidth", 4)):
            file.pages.first.tags[tag].overwrite(value)
    assert seen_by_tensorflow(prepared(buffer.getvalue()))[0, :, 0].tolist() == [0, 128, 255, 64]


def drawing(ink=(0, 0, 0), behind=None):
    pixels = np.full((48, 64, 4), (*(behind or ink), 0), np.uint8)
    pixels[20:28], pixels[19] = (*ink, 255), (*ink, 128)
    return pixels


def laid_on(colour, data):
    image = Image.open(io.BytesIO(data)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def palette_drawing(format):
    image = Image.fromarray((drawing()[..., 3] > 0).astype(np.uint8), "P")
    image.putpalette([0, 0, 0, 0, 0, 0])
    return encoded(image, format, transparency=0, optimize=False)


TWO_INKS = drawing()
TWO_INKS[20:28, 32:, 0] = 255
STENCIL = drawing()
STENCIL[..., 3] = 255 - STENCIL[..., 3]
DRAWINGS = {
    "black": (encoded(drawing(), "PNG"), "white"),
    "white": (encoded(drawing((255, 255, 255)), "PNG"), "black"),
    "blue": (encoded(drawing((0, 0, 200)), "PNG"), "white"),
    "nearly black": (encoded(drawing((17, 17, 17), (0, 0, 0)), "PNG"), "white"),
    "black and red": (encoded(TWO_INKS, "PNG"), "white"),
    "stencil": (encoded(STENCIL, "PNG"), "white"),
    "faint": (encoded(drawing() // 3, "PNG"), "white"),
    "grey": (encoded(Image.fromarray(drawing()).convert("LA"), "PNG"), "white"),
    "16 bits": (opencv(".png", widened(drawing(), 16)), "white"),
    "palette": (palette_drawing("PNG"), "white"),
    "gif": (palette_drawing("GIF"), "white"),
    "webp": (encoded(drawing(), "WEBP", lossless=True), "white"),
    "tiff": (encoded(drawing(), "TIFF", compression="tiff_lzw"), "white"),
    "16-bit tiff": (tiff(widened(drawing(), 16), photometric="rgb", extrasamples=[2]), "white"),
}


@pytest.mark.parametrize("options", [{}, {"check": "header"}, {"encoding": "raw"}], ids=str)
@pytest.mark.parametrize("name", DRAWINGS)
def test_a_drawing_on_transparency_gets_a_background(name, options):
    data, background = DRAWINGS[name]
    image = prepared(data, **options)
    assert distance(image, laid_on(background, data)) < 0.1
    assert "transparency" in reasons(image)


def cut_out(behind=None, clear=np.s_[:, :40], pixels=RGB):
    pixels = np.dstack([pixels, np.full(GREY.shape, 255, np.uint8)])
    pixels[clear] = (*behind, 0) if behind else pixels[clear] * (1, 1, 1, 0)
    return encoded(pixels, "PNG")


PAGE = np.where(RGB > 200, 0, 255).astype(np.uint8)
CUT_OUTS = {
    "over black": cut_out((0, 0, 0)),
    "over white": cut_out((255, 255, 255)),
    "over its photo": cut_out(),
    "a dark object": cut_out((0, 0, 0), pixels=RGB // 3),
    "a page with a clear corner": cut_out((255, 255, 255), np.s_[:3, :3], PAGE),
    "unused alpha": cut_out(clear=np.s_[:]),
}


@pytest.mark.parametrize("name", CUT_OUTS)
def test_a_cut_out_is_untouched_unless_a_background_is_asked_for(name):
    data = CUT_OUTS[name]
    image = prepared(data)
    assert (image.data, image.repairs, image.source.signs) == (data, (), (signs.TRANSPARENT,))
    assert distance(prepared(data, background="white"), laid_on("white", data)) < 0.1


def test_no_background_keeps_a_drawing_untouched_and_flat():
    image = prepared(data := DRAWINGS["black"][0], background="none")
    assert image.data == data and flatness.is_flat(image)


def test_only_one_colour_is_flat():
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 100))
    equally_bright = np.repeat(np.array([[[255, 0, 0], [0, 130, 0]]], np.uint8), 100, 1).repeat(200, 0)
    dot = np.zeros((200, 200), np.uint8)
    dot[150, 20] = 255
    for format in ("JPEG", "PNG"):
        assert flatness.is_flat(prepared(encoded(np.full((200, 200, 3), (200, 30, 90), np.uint8), format)))
        for pixels in (stripes, equally_bright, dot):
            assert not flatness.is_flat(prepared(encoded(pixels, format, quality=95)))


def bands(count):
    return np.dstack([picture(seed)[..., 0] for seed in range(count)])


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(
    ("count", "photometric", "shown"),
    [(2, "minisblack", 1), (4, "rgb", 3), (4, "minisblack", 3), (5, "rgb", 3), (13, "minisblack", 0)],
)
def test_no_band_is_lost_in_silence(count, photometric, shown, planar, deep):
    values = bands(count)
    stored = widened(values, 16) if deep else values
    extra = [0] * (count - (3 if photometric == "rgb" else 1))
    stored = stored if planar == "contig" else np.moveaxis(stored, 2, 0)
    data = tiff(stored, photometric=photometric, planarconfig=planar, extrasamples=extra, compression="zlib")
    if shown:
        image = prepared(data)
        assert distance(image, values[..., :shown]) == 0
        assert f"{count} bands" in dict(image.repairs)["bands"] and signs.LOST_BANDS in image.source.signs
    else:
        assert (rejection(data).reason, rejection(data).detail[:18]) == ("unsupported", "a TIFF of 13 bands")
    chosen = prepared(data, bands=(count, 2, 1))
    assert distance(chosen, values[..., [-1, 1, 0]]) == 0 and signs.LOST_BANDS not in chosen.source.signs
    assert distance(prepared(data, bands=(2,)), values[..., 1]) == 0
    assert f"{count} bands" in rejection(data, bands=(count + 1,)).detail


def test_a_band_marked_as_alpha_and_further_pages_are_logged():
    image = prepared(tiff(bands(4), photometric="rgb", extrasamples=[2]))
    assert distance(image, bands(3)) == 0 and "4 bands, the last marked as alpha" in dict(image.repairs)["bands"]
    stack = prepared(tiff(np.moveaxis(bands(5), 2, 0), photometric="minisblack"))
    assert distance(stack, bands(1)) == 0 and reasons(stack) == ["format", "first_picture"]


def test_many_bands_count_against_max_pixels():
    data = tiff(bands(13), photometric="minisblack", planarconfig="contig")
    assert rejection(data, bands=(1,), max_pixels=2 * GREY.size).reason == "oversized"


def heic(pixels, mode="RGB", **options):
    file = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    file.save(buffer := io.BytesIO(), quality=90, enc_params={"preset": "ultrafast"}, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_a_tiled_heic_is_joined_and_turned_once(orientation):
    photo, exif = picture(1, 100, 150), Image.Exif()
    exif[0x0112] = orientation
    data = heic(photo, tile_size=64, exif=exif.tobytes())
    assert b"grid" in data
    image = prepared(data)
    assert image.format == "JPEG"
    assert distance(image, ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(photo, "PNG", exif=exif))))) < 4


def test_other_heics():
    data = heic(RGB)
    assert distance(prepared(data[:8] + b"mif1" + data[12:]), RGB) < 5
    assert distance(prepared(heic(widened(RGB, 16), "RGB;16")), RGB) < 5
    assert seen_by_tensorflow(prepared(heic(drawing(), "RGBA")))[[4, 24], 9, 0] == pytest.approx([255, 0], abs=9)
    assert rejection(data[:-40]).reason == "truncated"
    assert rejection(data, max_pixels=100).reason == "oversized"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web page"),
        (b'<?xml version="1.0"?>\n<svg width="4"/>', "SVG"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (struct.pack(">I4s4s", 24, b"ftyp", b"isom") + bytes(40), "a video"),
        (b"\xff\x0a" + bytes(40), "JPEG XL"),
        (bytes(128) + b"DICM", "DICOM"),
        (bytes(4000), "zeros"),
        (exr(Y=np.ones((2, 2), np.float32)), "paired"),
        (b"GIF89a", "header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_called_what_it_is(data, words):
    assert words in rejection(data).detail


def layered(*names):
    return {name: np.full((4, 6), level, np.float32) for level, name in enumerate(names)}


def levels(data, key):
    values, repairs = planes.read_planes(data, planes.read_size(data, 1000), 1 if key.startswith("depth") else 3, key)
    return values[:, 0, 0].tolist(), repairs


def colours(layer, channels="BGR"):
    return [f"{layer}.{channel}" for channel in channels]


BLENDER = (*colours("View Layer.Combined", "BGRA"), "View Layer.Depth.Z", *colours("View Layer.Normal", "ZYX"))


@pytest.mark.parametrize(
    ("names", "key", "expected"),
    [
        (BLENDER, "img", [0, 1, 2]),
        (BLENDER, "depth_1", [4]),
        (BLENDER, "normal", [5, 6, 7]),
        ((*BLENDER, *colours("Composite.Combined")), "img", [8, 9, 10]),
        ((*colours("albedo"), *colours("beauty", "bgr")), "img", [3, 4, 5]),
        (colours("main", ("blue", "green", "red", "alpha")), "img", [0, 1, 2]),
        ((*colours("beauty"), "Z"), "depth", [3]),
    ],
)
def test_an_exrs_layer_follows_from_the_key(names, key, expected):
    assert levels(exr(**layered(*names)), key)[0] == expected


def test_an_exr_with_a_part_for_each_pass():
    channels = layered("ViewLayer.Depth.Z", "B", "G", "R")
    depth = {"ViewLayer.Depth.Z": channels.pop("ViewLayer.Depth.Z")}
    parts = [OpenEXR.Part({}, depth, "ViewLayer.Depth"), OpenEXR.Part({}, channels, "ViewLayer.Combined")]
    OpenEXR.File(parts).write(buffer := io.BytesIO())
    values, repairs = levels(buffer.getvalue(), "img")
    assert (values, dict(repairs)) == ([1, 2, 3], {"layer": "took the EXR's layer ViewLayer.Combined"})
    assert levels(buffer.getvalue(), "depth")[0] == [0]


def test_a_choice_of_layers_is_the_users_and_is_put_briefly():
    data = exr(**layered(*(name for view in range(200) for name in colours(f"View{view:03d}.Combined"))))
    with pytest.raises(Unusable) as raised:
        planes.read_planes(data, (4, 6), 3, "img")
    assert "View000.Combined" in raised.value.detail and len(raised.value.detail) < 300
    assert planes.read_planes(data, (4, 6), 3, "View001.Combined")[0][:, 0, 0].tolist() == [3, 4, 5]


def test_planes_keep_sixteen_bits_and_tell_what_they_drop():
    assert levels(opencv(".pgm", np.full((4, 6), 4095, np.uint16)), "depth") == ([4095], ())
    assert "bands" in dict(levels(tiff(bands(4)[:4, :6], photometric="rgb", extrasamples=[0]), "img")[1])
    assert "transparency" in dict(levels(encoded(drawing()[10:30, :6], "PNG"), "img")[1])
