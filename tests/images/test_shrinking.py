"""The quick resize gives what averaging by area gives, to within JPEG's own error."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from shardsmith.images import geometry, jpeg, jpeg_kernel, likeness, shrinking
from tests.images.test_images import prepared
from tests.support import encoded, picture


def photo(height, width):
    grain = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 128, (height, width, 3), np.uint8), (0, 0), 0.8)
    return picture(5, height, width) // 2 + grain


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(89, 119), (61, 83), (46, 61), (31, 41), (23, 119), (9, 12), (1, 1), (100, 130)])
def test_it_is_the_average_by_area(size, channels):
    pixels = photo(90, 120)[::-1, :, :channels]
    errors = shrinking.shrink(pixels, size, (90, 120)).astype(int) - geometry.resize(pixels, size)
    assert errors.shape == (*size, channels)
    assert np.abs(errors).max() <= 2 and abs(errors.mean()) < 0.1
    assert (shrinking.shrink(np.full_like(pixels, 255), size, (90, 120)) == 255).all()


def test_the_padding_of_a_reduced_decode_does_not_shift_the_picture():
    source = encoded(photo(401, 601), quality=98, subsampling=0)
    exact = geometry.resize(decoded(source), (80, 120))
    shifted = prepared(source, max_side=120, quality=96)
    assert cv2.PSNR(decoded(prepared(source, max_side=120).data), exact) > cv2.PSNR(decoded(shifted.data), exact) + 1


def test_lossless_results_and_the_finest_jpegs_are_averaged_exactly():
    source = encoded(photo(90, 120), "PNG")
    exact = geometry.resize(decoded(source), (60, 80))
    assert np.array_equal(decoded(prepared(source, max_side=80).data), exact)
    assert prepared(source, max_side=80, encoding="jpeg", quality=100).data == jpeg.encode(exact, 100)


def test_the_preview_has_the_images_hash():
    pixels = photo(191, 256)
    signatures = [likeness.signature(each, (191, 256)) for each in (pixels, shrinking.preview(pixels))]
    whole, small = likeness.stacked(signatures)[:, likeness.OLD_BYTES].view(np.int8)
    assert np.abs((whole - small).astype(int)).max() <= 2


def test_real_photos_lose_under_a_decibel_and_do_not_grow(real_data):
    sizes = []
    for path in sorted((real_data / "photos").glob("*.JPEG"))[::5]:
        data = path.read_bytes()
        image = prepared(data, max_side=256, apply_exif=False, encoding="jpeg", quality=95)
        exact = geometry.resize(decoded(data), (image.height, image.width))
        slow = prepared(data, max_side=256, apply_exif=False, encoding="png")
        slow = jpeg.encode(np.atleast_3d(decoded(slow.data)), 95)
        assert cv2.PSNR(decoded(image.data), exact) > cv2.PSNR(decoded(slow), exact) - 1, path.name
        sizes.append((len(image.data), len(slow)))
    quick, usual = np.sum(sizes, axis=0)
    assert 0.97 * usual < quick <= usual


@pytest.mark.skipif(not jpeg_kernel.KERNEL, reason="the C extension is not built")
def test_the_kernel_shrinks_exactly_as_numpy_does(monkeypatch):
    chance = np.random.default_rng(0)
    for _ in range(200):
        height, width = chance.integers(8, 700, 2).tolist()
        pixels = chance.integers(0, 256, (height, width, chance.choice([1, 3])), np.uint8)[::-1]
        size = tuple(max(2, round(side / chance.uniform(1, 4))) for side in (height, width))
        quick = shrinking.shrink(pixels, size, (height, width))
        with monkeypatch.context() as patch:
            patch.setattr(jpeg_kernel, "KERNEL", None)
            np.testing.assert_array_equal(quick, shrinking.shrink(pixels, size, (height, width)))
    with pytest.raises(ValueError, match="do not fit"):
        jpeg_kernel.KERNEL.average_rows(bytes(8), 2, np.int64(2).tobytes(), np.uint16(256).tobytes(), 1)
