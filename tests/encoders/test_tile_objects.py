"""`--tile` on boxes, instance masks and keypoints."""

import numpy as np
import pytest

import shardsmith
from beam_pipelines import detection
from shardsmith.jobs.detection import Detection
from tests.detection_support import annotation, image_entry, voc_object, voc_xml, write_coco, write_voc
from tests.raster_support import INLINE, converted, same_bits, tiff, values


def tiles_of(folder, *annotations, categories=({"id": 1, "name": "ship"},), **flags):
    """Cuts one image of 48x64 into four tiles, and gives each by its corner."""
    path = write_coco(folder, [image_entry(7)], annotations, categories)
    made = converted(Detection(input=folder / "images", annotations=path, tile="24x32", **flags))
    return {(each["tile_top"], each["tile_left"]): each for each in made.samples}


def in_pixels(tiles):
    """Gives top, left, bottom and right in each tile that has a box."""
    return {
        corner: (each["boxes"] * (24, 32, 24, 32)).round(3).tolist()
        for corner, each in tiles.items()
        if len(each["boxes"])
    }


def test_boxes_are_clipped_and_slivers_left_out(tmp_path):
    whole, halved, with_a_sliver = (2, 3, 10, 8), (22, 30, 20, 10), (30, 2, 20, 5)
    boxes = [annotation(id, 7, box, area=100) for id, box in enumerate([whole, halved, with_a_sliver])]
    tiles = tiles_of(tmp_path, *boxes)
    assert in_pixels(tiles) == {
        (0, 0): [[3, 2, 11, 12]],
        (0, 32): [[2, 0, 7, 18]],
        (24, 0): [[6, 22, 16, 32]],
        (24, 32): [[6, 0, 16, 10]],
    }
    assert [each["areas"].item() for each in tiles.values()] == pytest.approx([100, 90, 50, 50])
    assert [each["source_id"] for each in tiles.values()] == [b"7_0_0", b"7_0_32", b"7_24_0", b"7_24_32"]


def test_no_box_is_lost_where_tiles_meet_or_for_its_size(tmp_path):
    assert len(in_pixels(tiles_of(tmp_path, annotation(1, 7, (30, 22, 4, 4))))) == 4
    path = write_coco(tmp_path, [image_entry(7)], [annotation(1, 7, (0, 0, 64, 48))])
    samples = converted(Detection(input=tmp_path / "images", annotations=path, tile=16)).samples
    assert [each["boxes"].tolist() for each in samples] == [[[0, 0, 1, 1]]] * 12


def test_a_clipped_box_is_marked_as_truncated_and_is_measured_on_the_padded_tile(tmp_path):
    objects = voc_object("dog", (0, 0, 32, 24)), voc_object("cat", (16, 0, 48, 48))
    write_voc(tmp_path, {"a": voc_xml(*objects)})
    records, (left, right), _ = converted(Detection(input=tmp_path, tile="96x32"))
    assert (left["class_names"].tolist(), left["truncated"].tolist()) == ([b"dog", b"cat"], [0, 1])
    assert right["boxes"].tolist() == [[0, 0, 0.5, 0.5]]
    assert [(each.sample.classes, each.tallies["objects"]) for each in records] == [(("dog", "cat"), 2), (("cat",), 1)]


def test_instance_masks_are_parts_of_the_whole_ones(tmp_path):
    corner = annotation(1, 7, (12, 8, 40, 32), segmentation=[[12, 8, 52, 8, 12, 36]], area=560)
    tiles = tiles_of(tmp_path, corner, annotation(2, 7, (2, 2, 4, 4)), masks=True)
    job = Detection(input=tmp_path / "images", annotations=tmp_path / "instances.json", masks=True)
    whole = converted(job).samples[0]["masks"][0]
    assert [len(each["masks"]) for each in tiles.values()] == [2, 1, 1, 0]  # the box reaches the last, its mask not
    for (top, left), each in list(tiles.items())[:3]:
        assert same_bits(each["masks"][0], part := whole[top : top + 24, left : left + 32])
        assert each["areas"][0] == pytest.approx(560 * part.sum() / whole.sum())


def test_keypoints_move_and_those_outside_are_unlabelled(tmp_path):
    person = [{"id": 1, "name": "person", "keypoints": ["head", "hand", "foot"]}]
    posed = annotation(1, 7, (12, 2, 40, 20), keypoints=[16, 6, 2, 40, 12, 1, 0, 0, 0])
    left, right, empty, _ = tiles_of(tmp_path, posed, categories=person, keypoints=True).values()
    assert left["keypoints"].tolist() == [[[0.25, 0.5], [0, 0], [0, 0]]]
    assert right["keypoints"].tolist() == [[[0, 0], [0.5, 0.25], [0, 0]]]
    assert [each["keypoint_visibility"].tolist() for each in (left, right, empty)] == [[[2, 0, 0]], [[0, 1, 0]], []]


@pytest.mark.slow
@pytest.mark.parametrize("tile", [None, 32])
def test_tensors_with_boxes_and_masks_load(tmp_path, out, tile):
    scene, square = values("int16", 6, height=48, width=64), [[4, 4, 12, 4, 12, 12, 4, 12]]
    objects = [annotation(1, 7, (4, 4, 8, 8), segmentation=square)]
    path = write_coco(tmp_path, [image_entry(7, "a.tif")], objects, files={"a.tif": tiff(scene)})
    flags = {"annotations": path, "encoding": "tensor", "tile": tile, "masks": True}
    detection.run(tmp_path / "images", out, beam_args=INLINE, **flags)
    first, *others = shardsmith.load(out).as_numpy_iterator()
    assert same_bits(first["image"], scene[:tile, :tile]) and np.sum(first["masks"]) == 64
    assert [each["masks"].shape for each in others] == [(0, 32, 32, 1)] * 3 * bool(tile)
    assert "bands 1 to 3 of 6, int16, stretched" in (out / "_meta" / "report.html").read_text()
