"""Our verdicts on damaged JPEGs, with TensorFlow as the judge."""

import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from shardsmith.errors import Unusable
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import prepare_image
from tests import support
from tests.fuzz_jpeg import segment, split

STRICT, LENIENT = ImageOptions(), ImageOptions(lenient=True, apply_exif=False)
END = b"\xff\xd9"


def tensorflow_decodes(data):
    import tensorflow as tf

    try:
        height, width, _ = tf.io.extract_jpeg_shape(data).numpy()
        tf.io.decode_jpeg(data, channels=3, ratio=8)
        tf.io.decode_and_crop_jpeg(data, [height // 2, width // 2, 1, 1], channels=3)
    except tf.errors.InvalidArgumentError:
        return False
    return True


def prepared(data, options):
    try:
        return prepare_image(data, options)
    except Unusable:
        return None


def damaged_copies(data, chance):
    def flipped(position):
        return data[:position] + bytes([data[position] ^ 1 << chance.randrange(8)]) + data[position + 1 :]

    scan = data.rindex(b"\xff\xda")
    middle = (scan + len(data)) // 2
    before, after = data[:middle], data[middle:]
    return {
        "cut": before,
        "no end marker": data[:-2],
        "cut, end marker added": before + END,
        "second half zeroed": before + bytes(len(after)),
        "zeroed up to the end marker": before + bytes(8 * len(after)) + END,
        "a segment that runs past the end": data[:-2] + b"\xff\xfe\x40\x01" + END,
        "random bytes": before + chance.randbytes(512) + after[512:],
        "zero bytes": before + bytes(512) + after[512:],
        "bytes removed": before + after[1024:],
        "bit flipped": flipped(middle),
        "bit flipped in the tables": flipped(chance.randrange(max(3, scan - 600), scan)),
    }


def judge(originals):
    """Checks both modes on damaged copies. Counts, by kind of damage, those that the strict one mended."""
    chance, mended, verdicts = random.Random(0), Counter(), set()
    for original in originals:
        assert prepared(original, STRICT)
        for kind, data in damaged_copies(original, chance).items():
            decodes = tensorflow_decodes(data)
            verdicts.add(decodes)
            lenient, strict = prepared(data, LENIENT), prepared(data, STRICT)
            assert (lenient is not None and lenient.data == data) == decodes, kind
            assert all(tensorflow_decodes(image.data) for image in (lenient, strict) if image), kind
            mended[kind] += bool(strict and "stray_bytes" in dict(strict.repairs))
    assert verdicts == {True, False}
    return mended


def photo(seed=0, **options):
    grain = np.random.default_rng(seed).integers(0, 40, (120, 160, 1), np.uint8)
    return support.encoded(support.picture(seed, 120, 160) // 2 + grain, quality=92, **options)


def test_lenient_keeps_exactly_what_tensorflow_decodes():
    kinds = ({}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0})
    judge(photo(seed, **options) for seed in range(4) for options in kinds)


@pytest.mark.slow
def test_damaged_photos_seldom_pass_for_padded_ones(real_data):
    photos = [path.read_bytes() for path in sorted((real_data / "photos").glob("*.JPEG"))[::2]]
    mended = judge(photos)
    assert mended["zeroed up to the end marker"] == 0
    assert max(mended.values()) <= len(photos) // 10


@pytest.mark.parametrize("padding", [bytes(range(1, 17)), bytes(300), b"\x55" * 4000], ids=len)
def test_padding_before_the_end_marker_is_cut_or_kept_as_asked(padding):
    data = photo()[:-2] + padding + END
    strict, lenient = prepare_image(data, STRICT), prepare_image(data, LENIENT)
    assert [repair.reason for repair in strict.repairs] == ["stray_bytes"]
    assert np.array_equal(strict.decoded, prepare_image(photo(), STRICT).decoded)
    assert (lenient.data, lenient.repairs) == (data, ())
    assert "extraneous bytes" in lenient.warning


@pytest.mark.parametrize("tail", [bytes(range(1, 100)), None], ids=["left-over data", "a wiped block"])
def test_damage_is_not_taken_for_padding(tail):
    data = photo()[:-2] + tail + END if tail else photo()[:3000] + bytes(50_000) + END
    with pytest.raises(Unusable, match="extraneous bytes"):
        prepare_image(data, STRICT)


def with_scan_range(data, values):
    start = data.index(b"\xff\xda")
    end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
    return data[: end - 3] + values + data[end:]


def with_first_segment(data, marker, body):
    """Puts the segment in the place of JFIF's."""
    segments, scan = split(data)
    return b"".join([data[:2], segment(marker, body), *segments[1:], scan])


QUIRKS = {
    "Samsung's zeros": lambda data: with_scan_range(data, bytes(3)),
    "a scan range past 63": lambda data: with_scan_range(data, b"\x00\x40\x01"),
    "JFIF 2": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "an unknown Adobe transform": lambda data: with_first_segment(data, 0xEE, b"Adobe\0d\0\0\0\0\2"),
    "half a colour profile": lambda data: with_first_segment(data, 0xE2, b"ICC_PROFILE\0\1\2half"),
    "two at once": lambda data: with_scan_range(data, bytes(3)).replace(b"JFIF\0\1", b"JFIF\0\0"),
}


@pytest.mark.parametrize("quirk", QUIRKS.values(), ids=QUIRKS)
def test_a_harmless_quirk_in_a_header_is_kept_but_hides_no_damage(quirk):
    data = quirk(photo())
    assert prepare_image(data, LENIENT).warning and tensorflow_decodes(data)
    image = prepare_image(data, STRICT)
    assert (image.data, image.repairs) == (data, ())
    small = ImageOptions(max_side=50)
    assert prepare_image(data, small).data == prepare_image(photo(), small).data
    assert "stray_bytes" in dict(prepare_image(data[:-2] + bytes(300) + END, STRICT).repairs)
    with pytest.raises(Unusable, match="premature end"):
        prepare_image(data[:3000] + END, STRICT)


def test_zeros_in_each_of_several_scan_headers_are_harmless():
    segments, scan = split(support.encoded(support.picture()[..., 0]))
    frame = next(each for each in segments if each[1] == 0xC0)
    frame[:] = segment(0xC0, frame[4:9] + b"\3\1\x11\0\2\x11\0\3\x11\0")
    scans = [segment(0xDA, bytes([1, component, 0, 0, 0, 0])) + scan[:-2] for component in (1, 2, 3)]
    data = b"".join([b"\xff\xd8", *segments[:-1], *scans, END])
    assert prepare_image(data, STRICT).data == data
    assert tensorflow_decodes(data)


def test_a_quirk_leaves_a_progressive_files_scans_alone():
    data = QUIRKS["JFIF 2"](photo(progressive=True))
    assert np.array_equal(prepare_image(data, STRICT).decoded, prepare_image(photo(), STRICT).decoded)


def test_lenient_converts_a_cmyk_file_that_libjpeg_warns_of():
    data = support.encoded(Image.fromarray(support.picture()).convert("CMYK"), quality=98)
    image = prepare_image(data[:-2] + bytes(range(1, 100)) + END, LENIENT)
    assert np.abs(image.decoded.astype(int) - support.picture()).mean() < 2


def test_unusual_real_files(real_data):
    changed = {"strict": {}, "lenient": {}}
    for path in sorted((real_data / "jpeg").glob("*.jpg")):
        data = path.read_bytes()
        for mode, options in (("strict", STRICT), ("lenient", LENIENT)):
            if (image := prepared(data, options)) is None:
                assert not tensorflow_decodes(data), path.name
                continue
            assert tensorflow_decodes(image.data), path.name
            if reasons := [repair.reason for repair in image.repairs if repair.reason != "location"]:
                changed[mode][path.name] = reasons[0]
            assert image.repairs or image.data == data
    cmyk = ("Channel_digital_image_CMYK_color_no_profile.jpg", "jpg-cmyk-1.jpg", "jpg-cmyk-2.jpg", "ycck.jpg")
    assert changed["lenient"] == dict.fromkeys(cmyk, "cmyk")
    assert changed["strict"] == changed["lenient"] | {"extraneous-data.jpg": "stray_bytes", "mjpeg.jpg": "irregular"}
