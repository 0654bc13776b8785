"""The C kernel, with strict libjpeg and TensorFlow as its judges. Without it, results must be the same."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from beam_pipelines.runners import shipping
from shardsmith.dataset import versions
from shardsmith.errors import Unusable
from shardsmith.images import batches, jpeg, jpeg_kernel, likeness
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import prepare_image
from tests import fuzz_jpeg, support

needs_kernel = pytest.mark.skipif(not jpeg_kernel.KERNEL, reason="the JPEG kernel is not built, or is switched off")


def assert_vouched(data):
    luma = jpeg_kernel.checked_luma(data)
    assert luma is not None
    assert np.array_equal(luma, fuzz_jpeg.libjpeg_luma(data))


@needs_kernel
@pytest.mark.parametrize("name", fuzz_jpeg.usual_files())
def test_usual_files_give_libjpegs_pixels(name):
    assert_vouched(fuzz_jpeg.usual_files()[name])


@needs_kernel
def test_any_size_and_quality_gives_libjpegs_pixels():
    chance = np.random.default_rng(0)
    for seed in range(150):
        height, width, grain, quality, sampling, optimize = chance.integers(
            (8, 8, 0, 1, 0, 0), (200, 200, 40, 101, 3, 2)
        )
        options = {"quality": int(quality), "subsampling": int(sampling), "optimize": bool(optimize)}
        assert_vouched(fuzz_jpeg.saved(fuzz_jpeg.picture(height, width, grain, seed), **options))


@needs_kernel
def test_real_photos_give_libjpegs_pixels(real_data):
    for path in (real_data / "photos").glob("*.JPEG"):
        assert_vouched(path.read_bytes())
    for path in (real_data / "jpeg").glob("*.jpg"):
        if jpeg_kernel.checked_luma(path.read_bytes()) is not None:
            assert_vouched(path.read_bytes())


@needs_kernel
@pytest.mark.parametrize("name", fuzz_jpeg.unusual_files())
def test_unusual_files_are_left_to_libjpeg(name):
    data = fuzz_jpeg.unusual_files()[name]
    assert jpeg_kernel.checked_luma(data) is None
    assert fuzz_jpeg.libjpeg_luma(data) is not None


@needs_kernel
def test_a_file_gets_the_same_answer_in_any_batch():
    files = [b"", *fuzz_jpeg.unusual_files().values(), *(data for _, data in fuzz_jpeg.mutated_files(300, seed=2))]
    together = fuzz_jpeg.inspect(files)
    assert together == [fuzz_jpeg.inspect([data])[0] for data in files]
    assert 10 < together.count(None) < len(files) - 10
    assert fuzz_jpeg.inspect([]) == []
    with pytest.raises(TypeError):
        jpeg_kernel.KERNEL.inspect((files[-1], bytearray(files[-1])), 0, 1, 1)  # which another thread could change


@needs_kernel
def test_a_batch_of_photos_takes_one_native_call(monkeypatch):
    files = [fuzz_jpeg.saved(fuzz_jpeg.picture(160, 200 + seed, seed=seed)) for seed in range(5)]
    monkeypatch.setattr(jpeg_kernel, "KERNEL", kernel := mock.Mock(wraps=jpeg_kernel.KERNEL))
    images = batches.prepare_plain(files, ImageOptions())
    assert [call[0] for call in kernel.method_calls] == ["inspect"]
    monkeypatch.setattr(jpeg_kernel, "KERNEL", None)
    assert all(images) and batches.prepare_plain(files, ImageOptions()) == images


@needs_kernel
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_side": 200},
        {"max_side": 199},
        {"max_side": 10**30, "max_pixels": 10**30},
        {"max_pixels": 160 * 200},
        {"max_pixels": 160 * 200 - 1},
        {"size": (160, 200)},
        {"check": "header"},
        {"encoding": "jpeg"},
        {"encoding": "jpeg", "quality": 90},
        {"encoding": "png"},
        {"encoding": "raw"},
    ],
    ids=str,
)
def test_the_one_call_keeps_just_what_python_would(options, monkeypatch):
    pictures = [fuzz_jpeg.picture(*size) for size in [(160, 200), (200, 160), (159, 200), (200, 159), (161, 201)]]
    nearly_flat = [np.indices((160, 200))[1] // 104 * step + 90 for step in (0, 3, 4)]
    files = [fuzz_jpeg.saved(each.astype(np.uint8), quality=100) for each in (*pictures, *nearly_flat)]
    with_kernel = batches.prepare_plain(files, ImageOptions(**options))
    monkeypatch.setattr(jpeg_kernel, "KERNEL", None)
    assert batches.prepare_plain(files, ImageOptions(**options)) == with_kernel


@needs_kernel
def test_signatures_do_not_depend_on_it():
    cases = list(fuzz_jpeg.pixels_to_sign(2000, seed=0))
    signatures = [likeness.signature(*case) for case in cases]
    assert signatures == [fuzz_jpeg.signature_without_kernel(*case) for case in cases]
    assert 100 < signatures.count(likeness.BLANK) < 1000


@needs_kernel
@pytest.mark.parametrize("shape", [(8, 7, 1), (8, 8, 2), (8, 9, 1), (-8, -8, 1), (8, 2**61 + 8, 1)], ids=str)
def test_a_shape_that_does_not_fit_the_pixels_is_refused(shape):
    with pytest.raises(ValueError, match="does not fit"):
        jpeg_kernel.KERNEL.signature(bytes(64), shape, (8, 8))


def test_a_signature_holds_the_cosine_transform_of_the_grey_picture():
    import cv2

    pixels = fuzz_jpeg.picture(480, 640, grain=0)
    right = cv2.dct(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(float))[:16, :16] / (480 * 640) ** 0.5
    right[1:] /= 2**0.5  # OpenCV's is orthonormal, and ours is the mean of the products
    right[:, 1:] /= 2**0.5
    (found,) = likeness.spectra(likeness.stacked([likeness.signature(pixels, (480, 640))]))
    assert abs(right).ravel()[1:].max() > 5
    assert np.allclose(found, right, rtol=0.03, atol=0.3)


@needs_kernel
def test_nothing_is_vouched_for_that_libjpeg_or_tensorflow_refuses():
    vouched = Counter()
    for number, (part, data) in enumerate(fuzz_jpeg.mutated_files(10_000, seed=0)):
        if found := jpeg_kernel.KERNEL.check(data):
            assert not fuzz_jpeg.objection(data, found), number
            vouched[part] += 1
        if header := jpeg_kernel.KERNEL.header(data):
            assert not fuzz_jpeg.header_objection(data, header), number
            vouched["facts"] += 1
        if inspected := fuzz_jpeg.inspect([data])[0]:
            assert not fuzz_jpeg.inspection_objection(data, inspected, found, header), number
            vouched["all"] += 1
    assert len(vouched) == 4 and min(vouched.values()) > 500  # so the judges had work


@pytest.mark.parametrize("count", [0, 1, 2, 3, 300])
def test_digests_are_hashlibs_at_every_length_and_in_any_company(count):
    chance = np.random.default_rng(count)
    for _ in range(max(1, 200 // (count + 1))):
        files = [chance.bytes(size) for size in chance.permutation([*range(299), 70_000])[:count]]
        assert jpeg_kernel.sha256_of_each(files) == [hashlib.sha256(data).hexdigest() for data in files]


@needs_kernel
@pytest.mark.parametrize("options", [ImageOptions(), ImageOptions(lenient=True)], ids=["strict", "lenient"])
def test_verdicts_and_messages_do_not_depend_on_it(options, monkeypatch):
    def outcome(data):
        try:
            image = prepare_image(data, options)
        except Unusable as error:
            return repr(error)
        return image._replace(decoded=(image.decoded.shape, image.decoded.tobytes()))

    photo = fuzz_jpeg.saved(fuzz_jpeg.picture(170, 200, grain=5))
    files = [photo, *(data for _, data in fuzz_jpeg.mutated_files(400, seed=1, originals=[photo]))]
    with_kernel = list(map(outcome, files))
    monkeypatch.setattr(jpeg_kernel, "KERNEL", None)
    assert list(map(outcome, files)) == with_kernel


@needs_kernel
def test_the_check_of_a_photo_does_not_call_libjpeg(monkeypatch):
    photo = fuzz_jpeg.saved(fuzz_jpeg.picture(170, 200))
    monkeypatch.delattr(jpeg.simplejpeg, "decode_jpeg")
    assert prepare_image(photo, ImageOptions()).data is photo


@needs_kernel
def test_a_dataset_is_the_same_without_it_and_the_run_says_so_once(tmp_path):
    for number in range(6):
        photo = fuzz_jpeg.saved(fuzz_jpeg.picture(170, 200, seed=number))
        support.put(tmp_path / "in" / "ab"[number % 2] / f"{number}.jpg", photo if number else photo[:999] + photo[-9:])
    files, notices = [], []
    for name, switch in (("fast", ""), ("slow", "1")):
        flags = ("--input", tmp_path / "in", "--output", tmp_path / name, "--max_rejected=1")
        done = support.cli("classification", *flags, env=os.environ | {jpeg_kernel.SWITCH: switch})
        notices.append(done.stderr.count("the slower way"))
        log = tmp_path / name / versions.LOG  # it holds the time
        paths = sorted(path for path in (tmp_path / name).rglob("*") if path.is_file() and path != log)
        files.append({path.relative_to(tmp_path / name): path.read_bytes() for path in paths})
    assert notices == [0, 1]
    assert files[0] == files[1]


def on_a_worker(folder, compiler):
    """Runs a check with nothing of ours but the staged wheel. Returns whether the kernel vouched, and the log."""
    with zipfile.ZipFile(shipping.build_wheel(folder, [])) as wheel:
        assert not any(name.endswith(".so") for name in wheel.namelist())
        wheel.extractall(folder)
    script = "import sys; from shardsmith.images.jpeg_kernel import *; print(checked_luma(sys.stdin.buffer.read()))"
    environment = os.environ | {"CC": compiler, "PYTHONPATH": str(folder), jpeg_kernel.SWITCH: ""}
    photo = fuzz_jpeg.usual_files()["4:2:0"]
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=photo, cwd=folder, env=environment, capture_output=True, check=True)
    return done.stdout.strip() != b"None", done.stderr.decode()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="workers have Linux and a compiler")
def test_a_worker_compiles_the_kernel_for_itself(tmp_path):
    assert on_a_worker(tmp_path, "cc") == (True, "")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_worker_that_cannot_compile_says_so_and_goes_on(compiler, tmp_path):
    vouched, log = on_a_worker(tmp_path, compiler)
    assert not vouched
    assert log.count("the slower way") == 1 and compiler in log
