"""A video's frames come out as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from shardsmith import storage
from shardsmith.formats import video
from shardsmith.images import signs
from shardsmith.sources.sequences.recordings import _VIDEO
from tests import recordings

CORNER = np.zeros((48, 64, 3), np.uint8)
CORNER[:24, :16] = 255


def write(path, matrix=None, **context):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        for name, value in context.items():
            setattr(stream.codec_context, name, value)
        if matrix:
            a, b, c, d = (value << 16 for value in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(CORNER, "rgb24")))
        container.mux(stream.encode())
    return path


def frames(path):
    file = storage.stat(str(path))
    return [video.to_pixels(frame) for frame in video.decode(file, video.list_frames(file, 10**6)[0])]


SIGNS = [(first, second) for first in (1, -1) for second in (1, -1)]


@pytest.mark.parametrize("matrix", [(a, 0, 0, d) for a, d in SIGNS] + [(0, b, c, 0) for b, c in SIGNS], ids=str)
def test_each_pixel_goes_where_the_display_matrix_sends_it(tmp_path, matrix):
    a, b, c, d = matrix
    y, x = np.indices(CORNER.shape[:2])
    across, down = a * x + c * y, b * x + d * y  # ISO/IEC 14496-12, the track header
    expected = np.zeros((np.ptp(down) + 1, np.ptp(across) + 1), bool)
    expected[down - down.min(), across - across.min()] = CORNER[..., 0]
    for frame in frames(write(tmp_path / "a.mp4", matrix)):
        np.testing.assert_array_equal(frame.array[..., 0] > 128, expected)


def test_wide_pixels_are_made_square_before_the_frame_is_turned(tmp_path):
    wide = {"sample_aspect_ratio": Fraction(3, 2)}
    assert frames(write(tmp_path / "a.mp4", **wide))[1].array.shape == (48, 96, 3)
    assert frames(write(tmp_path / "b.mp4", (0, 1, -1, 0), **wide))[1].array.shape == (96, 48, 3)


@pytest.mark.parametrize(("transfer", "expected"), [(1, ()), (18, (signs.HIGH_DYNAMIC_RANGE,))])
def test_hdr_is_noticed(tmp_path, transfer, expected):
    assert frames(write(tmp_path / "a.mp4", color_trc=transfer))[0].source.signs == expected


@pytest.mark.parametrize(
    ("extension", "codec"),
    [("ts", "libx264"), ("ts", "mpeg2video"), ("m2t", "libx264"), ("vob", "mpeg2video"), ("mxf", "mpeg2video")],
)
def test_broadcast_containers(tmp_path, extension, codec):
    assert extension in _VIDEO
    path = recordings.write_video(tmp_path / f"a.{extension}", 25, codec)
    assert [recordings.shown(frame.array) for frame in frames(path)] == list(range(25))
