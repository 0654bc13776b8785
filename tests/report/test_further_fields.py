"""Targets, columns, keypoints, tiles and other people's records on the page."""

import json
import re

import numpy as np
import pytest
import tifffile

from beam_pipelines import classification, detection, records
from tests.report.test_report import MARKUP, pictures_in, report_of, section, text_of
from tests.support import encoded, picture, put

pytestmark = pytest.mark.slow


def test_targets_and_columns_are_summed_up_and_stand_under_their_images(images, tmp_path, out):
    rows = [{"path": f"ant/ant{at}.jpg", "age": 20.5 + at, "site": [MARKUP, MARKUP, None][at]} for at in range(3)]
    table = put(images / "ages.jsonl", "\n".join(map(json.dumps, rows)).encode())
    classification.run(table, out, target="age", columns="site")
    records.run(out, tmp_path / "again")
    for dataset in (out, tmp_path / "again"):
        summed = text_of(section(dataset, "columns"))
        assert "20.5 to 22.5, median 21.5 0 3 of 3" in summed and f"1 different; most often {MARKUP} (2) 1" in summed
        assert len(pictures_in(section(dataset, "gallery"))) == 3 and "id=planted>" not in report_of(dataset)
    assert f"age: 21.5 site: {MARKUP} ant/ant1.jpg" in text_of(section(out, "gallery"))
    assert "age: 22.5 ant/ant2.jpg" in text_of(section(out, "gallery"))


def test_keypoints_are_drawn_where_they_are_if_they_are_labelled(tmp_path, out):
    put(tmp_path / "in/a.jpg", encoded(picture(0, 100, 200)))
    pose = {"bbox": [10, 10, 180, 80], "keypoints": [50, 20, 2, 0, 0, 0, 150, 70, 1]}
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 100, "width": 200}],
        "categories": [{"id": 1, "name": "ant", "keypoints": ["head", "waist", "tail"]}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, **pose}],
    }
    detection.run(tmp_path / "in", out, annotations=put(tmp_path / "a.json", json.dumps(coco).encode()), keypoints=True)
    points = re.findall(r'class="point(.*?)" style="top:(.*?)%;left:(.*?)%', section(out, "gallery"))
    assert points == [("", "20.0", "25.0"), (" hidden", "70.0", "75.0")]


def test_tiles_say_where_they_lie_and_a_blank_one_is_not_poor(tmp_path, out):
    values = np.dstack([picture(0, 32, 64)] * 2).astype(np.uint16) * 200
    values[:, 32:] = 0
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", values, photometric="minisblack", planarconfig="contig")
    classification.run(tmp_path / "in", out, encoding="tensor", tile="32x32")
    assert "tile at x 32, y 0; bands 1 to 3 of 6" in text_of(section(out, "gallery"))
    assert "6 bands" in section(out, "pixels") and "Nothing to warn of" in section(out, "warnings")
