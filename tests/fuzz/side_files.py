"""The files in which a download says what its images are, and lists of URLs."""

import json

from shardsmith.errors import Unusable
from shardsmith.jobs.classification import Classification
from tests import listings
from tests.fuzz import JPEG, Parser, convert, folder_of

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
    return lambda path: convert(Classification(input=folder_of(path, steps_up)))


def _urls(path):
    """Only lists, which asks no server."""
    found = listings.books(Classification(input=path))
    if found.rejections or not found.samples:
        raise Unusable("rejected", "not all of it was read")


def parsers():
    train = {"meta/train.txt": "pie/0\nsoup/0\n"}
    splits = json.dumps({"train": _NAMES[::2], "test": _NAMES[1::2]})
    table = "name;is_valid\n" + "".join(f"{name}.jpg;{number % 2 == 1}\n" for number, name in enumerate(_NAMES))
    return {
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
