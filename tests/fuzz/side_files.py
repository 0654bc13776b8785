"""The files in which a download says what its images are, and lists of URLs."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io

from shardsmith.errors import Unusable
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.detection import Detection
from shardsmith.jobs.segmentation import Segmentation
from tests import listings, support
from tests.fuzz import JPEG, Parser, convert, folder_of
from tests.mini_imagenet import tar_bytes

_NAMES = [f"{label}/{number}" for label in ("pie", "soup") for number in range(2)]
_PHOTOS = {f"images/{name}.jpg": JPEG for name in _NAMES}
_NESTED = {f"food/{name}.jpg": JPEG for name in _NAMES} | {"drink/tea/0.jpg": JPEG}
_NUMBERED = {"images.txt": "".join(f"{number} {name}.jpg\n" for number, name in enumerate(_NAMES, 1))}
_CARD = """---
configs:
- config_name: default
  data_files:
  - split: train
    path: ["images/*/0.jpg"]
  - split: test
    path: images/**/1.*
---
"""
_URLS = "url,label,split,md5\nhttp://127.0.0.1:9/a.jpg?v=1,a,train,{0}\nhttps://127.0.0.1/b%20c,b,val,{0}\n"


def _folder(steps_up=1):
    return _job(Classification, steps_up)


def _job(job, steps_up=1):
    return lambda path: convert(job(input=folder_of(path, steps_up) if steps_up else path))


def _parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), row_group_size=1, store_schema=False)
    return buffer.getvalue()


def _matlab():
    names = np.array([f"{name}.jpg" for name in _NAMES[::2]], object)
    scipy.io.savemat(buffer := io.BytesIO(), {"file_list": names, "labels": [1, 2]})
    return buffer.getvalue()


def _packed():
    """Gives the parsers of labels, boxes and masks that lie in another format's fields."""
    mask = support.encoded(np.eye(*support.picture().shape[:2], dtype=np.uint8), "PNG")
    photo = support.encoded(support.picture())
    segments = support.encoded(np.full_like(support.picture(), (7, 0, 0)), "PNG")
    images = [{"id": 1, "file_name": "a.jpg"}]
    drawn = [{"image_id": 1, "file_name": "a.png", "segments_info": [{"id": 7, "category_id": 2}]}]
    labelled = {"annotations": [{"image_id": 1, "category_id": 2}], "categories": [{"id": 2, "name": "cat"}]}
    objects = {"bbox": [[4.0, 6.0, 30.0, 20.0]], "category": [1], "area": [600.0]}
    cells = [{"bytes": photo, "path": "a.jpg"}, {"bytes": None, "path": "a.jpg"}]
    beside = {"a.jpg": photo}
    return {
        "panoptic": Parser(
            "panoptic.json",
            json.dumps({"images": images, "annotations": drawn}),
            _job(Segmentation),
            {"images/a.jpg": photo, "panoptic/a.png": segments},
        ),
        "coco_labels": Parser("traps.json", json.dumps({"images": images} | labelled), _folder(), beside, True),
        "labelme_flags": Parser(
            "a.json", '{"flags": {"cat": true, "dog": false}, "shapes": []}', _folder(), beside, True
        ),
        "json_boxes": Parser(
            "a.json", json.dumps({"width": 64, "height": 48, "objects": objects}), _job(Detection), beside
        ),
        "parquet_paths": Parser("a.parquet", _parquet(image=cells, label=[0, 1]), _job(Classification, 0), beside),
        "parquet_boxes": Parser("a.parquet", _parquet(image=cells[:1], objects=[objects]), _job(Detection)),
        "parquet_masks": Parser("a.parquet", _parquet(image=cells[:1], mask=[mask]), _job(Segmentation)),
        "tar_masks": Parser("0.tar", tar_bytes({"a.jpg": photo, "a.mask.png": mask}), _job(Segmentation)),
        "tar_boxes": Parser("0.tar", tar_bytes(beside | {"a.json": json.dumps(objects).encode()}), _job(Detection)),
    }


def _urls(path):
    """Only lists, which asks no server."""
    found = listings.books(Classification(input=path))
    if found.rejections or not found.samples:
        raise Unusable("rejected", "not all of it was read")


def parsers():
    train = {"meta/train.txt": "pie/0\nsoup/0\n"}
    splits = json.dumps({"train": _NAMES[::2], "test": _NAMES[1::2]})
    table = "name;is_valid\n" + "".join(f"{name}.jpg;{number % 2 == 1}\n" for number, name in enumerate(_NAMES))
    return _packed() | {
        "split_matlab": Parser("test_list.mat", _matlab(), _folder(), _PHOTOS),
        "split_list": Parser("meta/test.txt", "pie/1 0\r\nsoup/1 1\r\n", _folder(2), _PHOTOS | train),
        "split_json": Parser("splits.json", splits, _folder(), _PHOTOS),
        "split_table": Parser("info.csv", table, _folder(), _PHOTOS),
        "split_by_number": Parser(
            "train_test_split.txt", "id is_train\n1 1\n2 0\n3 1\n4 0\n", _folder(), _PHOTOS | _NUMBERED
        ),
        "nested_classes": Parser("classes.csv", "name,id\npie,0\nsoup,1\ntea,2\n", _folder(), _NESTED),
        "card_data_files": Parser("README.md", _CARD, _folder(), _PHOTOS),
        "other_xml": Parser("about.xml", '<set><item name="other.jpg" n="1"/></set>', _folder(), _PHOTOS, True),
        "url_list": Parser("list.csv", _URLS.format("0" * 32), _urls),
    }
